// Where a running template keeps its variables.
#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/jinja/value.h"

namespace shoal::jinja {

// The variables of the template, of a macro's call, or of one turn of a loop. Names are views
// into the syntax, and the parent must outlive it. A macro holds its scope weakly, as the scope
// holds the macro.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}

  // Here or in an enclosing scope; null if in none.
  const Value* find(std::string_view name) const;
  // This scope's own variable, made if need be.
  Value& slot(std::string_view name);

 private:
  const Scope* parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
};

// The one value that can change, and so carry a result out of a loop.
class Namespace : public Object {
 public:
  explicit Namespace(const Dict& entries);

  std::string_view kind() const override { return "namespace"; }
  Value attribute(std::string_view name) const override;

  Value& slot(const Value& name);
  void clear() { attributes_.clear(); }

 private:
  std::vector<std::pair<Value, Value>> attributes_;
};

// The function `namespace`. It keeps what it makes, so that namespaces that refer to each other
// neither leak nor are destroyed by deep recursion.
class NamespaceMaker : public Object {
 public:
  std::string_view kind() const override { return "function"; }
  Value call(Arguments& arguments) const override;

  // For when the rendering is over.
  void clear_all();

 private:
  mutable std::vector<std::shared_ptr<Namespace>> made_;
};

// The variable `loop`.
class Loop : public Object {
 public:
  explicit Loop(Value items) : items_(std::move(items)) {}

  std::string_view kind() const override { return "loop"; }
  Extent extent() const override { return items_.extent(); }
  Value attribute(std::string_view name) const override;

  void move_to(size_t index) { index_ = index; }

 private:
  Value items_;
  size_t index_ = 0;
};

}  // namespace shoal::jinja
