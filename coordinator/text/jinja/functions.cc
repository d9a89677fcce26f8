#include <array>
#include <ctime>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/printing.h"
#include "coordinator/text/jinja/template.h"

namespace shoal::jinja {
namespace {

Value range(Arguments& arguments) {
  int64_t start = 0;
  int64_t stop = arguments.take("stop").integer();
  if (arguments.has_positional()) start = std::exchange(stop, arguments.take("stop").integer());
  const int64_t step = arguments.take_or("step", int64_t{1}).integer();
  if (step == 0) fail("a range's step cannot be zero");
  List list;
  for (int64_t next = start; step > 0 ? next < stop : next > stop;) {
    arguments.budget().spend_bytes(sizeof(Value));
    list.push_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return list;
}

Value dict(Arguments& arguments) { return take_entries(arguments); }

Value raise_exception(Arguments& arguments) {
  throw Refusal(to_string(arguments.take("message"), arguments.budget()).str());
}

Value strftime_now(Arguments& arguments) {
  const Value format = arguments.take("format");
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  const size_t size = std::strftime(text.data(), text.size(), format.str().c_str(), &local);
  if (size == 0 && format.truthy()) fail("the date's format is too long");
  return Value::of_text({text.data(), size}, format.text().origin());
}

class Function : public Object {
 public:
  using Body = Value (*)(Arguments&);

  Function(std::string_view name, Body body) : name_(name), body_(body) {}

  std::string_view kind() const override { return "function"; }
  Value call(Arguments& arguments) const override {
    Value result = body_(arguments);
    arguments.expect_all_taken(name_);
    return result;
  }

 private:
  std::string_view name_;
  Body body_;
};

}  // namespace

Value find_function(std::string_view name) {
  constexpr auto kFunctions = std::to_array<std::pair<std::string_view, Function::Body>>(
      {{"dict", dict},
       {"raise_exception", raise_exception},
       {"range", range},
       {"strftime_now", strftime_now}});
  for (const auto& [known, body] : kFunctions) {
    if (known == name) return {std::make_shared<Function>(known, body)};
  }
  return {};
}

Dict take_entries(Arguments& arguments) {
  Dict entries = arguments.has_positional() ? arguments.take("mapping").dict() : Dict();
  for (auto& [name, value] : arguments.take_named()) entries.set(name, std::move(value));
  arguments.budget().spend_bytes(2 * sizeof(Value), entries.size());
  return entries;
}

}  // namespace shoal::jinja
