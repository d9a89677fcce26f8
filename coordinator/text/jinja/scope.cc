#include "coordinator/text/jinja/scope.h"

#include "coordinator/text/jinja/builtins.h"

namespace shoal::jinja {

const Value* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    for (const auto& [known, value] : scope->variables_) {
      if (known == name) return &value;
    }
  }
  return nullptr;
}

Value& Scope::slot(std::string_view name) {
  for (auto& [known, value] : variables_) {
    if (known == name) return value;
  }
  return variables_.emplace_back(name, Value()).second;
}

Namespace::Namespace(const Dict& entries) : attributes_(entries.begin(), entries.end()) {}

Value Namespace::attribute(std::string_view name) const {
  for (const auto& [known, value] : attributes_) {
    if (known.str() == name) return value;
  }
  return {};
}

Value& Namespace::slot(const Value& name) {
  for (auto& [known, value] : attributes_) {
    if (known.str() == name.str()) return value;
  }
  return attributes_.emplace_back(name, Value()).second;
}

void NamespaceMaker::clear_all() {
  for (const std::shared_ptr<Namespace>& space : made_) space->clear();
}

Value NamespaceMaker::call(Arguments& arguments) const {
  made_.push_back(std::make_shared<Namespace>(take_entries(arguments)));
  arguments.expect_all_taken("namespace");
  return {made_.back()};
}

Value Loop::attribute(std::string_view name) const {
  const List& items = items_.list();
  const size_t left = items.size() - index_;
  if (name == "index0") return Value::of_size(index_);
  if (name == "index") return Value::of_size(index_ + 1);
  if (name == "first") return index_ == 0;
  if (name == "last") return left == 1;
  if (name == "length") return Value::of_size(items.size());
  if (name == "revindex") return Value::of_size(left);
  if (name == "revindex0") return Value::of_size(left - 1);
  if (name == "previtem" && index_ > 0) return items[index_ - 1];
  if (name == "nextitem" && left > 1) return items[index_ + 1];
  return {};
}

}  // namespace shoal::jinja
