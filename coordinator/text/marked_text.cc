#include "coordinator/text/marked_text.h"

#include <algorithm>
#include <utility>

namespace shoal {

MarkedText::MarkedText(std::string text, Origin origin) : text_(std::move(text)) {
  if (origin == Origin::kClient) mark_as_client({0, text_.size()});
}

void MarkedText::append(std::string_view text, Origin origin) {
  if (origin == Origin::kClient) mark_as_client({size(), size() + text.size()});
  text_ += text;
}

void MarkedText::append(const MarkedText& other, size_t begin, size_t end) {
  auto span = std::ranges::upper_bound(other.client_spans_, begin, {}, &Span::end);
  for (; span != other.client_spans_.end() && span->begin < end; ++span) {
    mark_as_client(
        {size() + std::max(span->begin, begin) - begin, size() + std::min(span->end, end) - begin});
  }
  text_.append(other.text_, begin, end - begin);
}

MarkedText MarkedText::slice(size_t begin, size_t end) const {
  MarkedText part;
  part.append(*this, begin, end);
  return part;
}

void MarkedText::mark_as_client(Span span) {
  if (span.begin == span.end) return;
  if (!client_spans_.empty() && client_spans_.back().end == span.begin) {
    client_spans_.back().end = span.end;
  } else {
    client_spans_.push_back(span);
  }
}

}  // namespace shoal
