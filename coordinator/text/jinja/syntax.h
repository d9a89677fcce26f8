// A parsed template.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/value.h"

namespace shoal::jinja {

struct Expression {
  // With the operands of each.
  enum class Kind : uint8_t {
    kLiteral,      // none: it is `value`
    kVariable,     // none: `value` is its name
    kList,         // the items
    kTuple,        // the items
    kDict,         // a key, its value, and so on
    kAttribute,    // the object; `value` is the attribute's name
    kItem,         // the container and the key
    kSlice,        // the sequence, start, stop and step
    kCall,         // the function, then the arguments
    kFilter,       // the subject, then the arguments; `value` is the filter's name
    kTest,         // likewise
    kNot,          // one
    kAnd,          // two or more
    kOr,           // two or more
    kArithmetic,   // two or more, with `operators` between them, from the left
    kComparison,   // likewise, but each operator compares its two neighbours
    kConditional,  // the condition, the result if it holds, and the result if not
    kBlockText,    // none: what the body of the enclosing `set` or `filter` block printed
  };

  Kind kind = Kind::kLiteral;
  uint32_t line = 0;
  uint32_t height = 0;  // of the tree below it
  Value value;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  std::vector<std::string> keywords;  // the names of the last arguments
};

struct Statement;
using Block = std::vector<Statement>;

// Text outside tags is the printing of a literal.
struct Print {
  Expression expression;
};

struct If {
  struct Branch {
    Expression condition;
    Block body;
  };
  std::vector<Branch> branches;
  Block otherwise;
};

// A target is a variable, a namespace's attribute, or a tuple of targets.
struct For {
  Expression target;
  Expression sequence;
  std::optional<Expression> condition;
  Block body;
  Block otherwise;
};

struct Set {
  Expression target;
  Expression expression;
};

// Renders the body, passes it through filters, and assigns the result or else prints it.
struct Capture {
  std::optional<Expression> target;
  Expression filters;
  Block body;
};

struct Macro {
  struct Parameter {
    std::string name;
    std::optional<Expression> fallback;
  };
  std::string name;
  std::vector<Parameter> parameters;
  Block body;
};

// Prints a call, whose callee gets the block as the macro `caller`.
struct CallBlock {
  Expression call;
  Macro caller;
};

enum class Jump : uint8_t { kNone, kBreak, kContinue };

struct Statement {
  std::variant<Print, If, For, Set, Capture, Macro, CallBlock, Jump> node;
};

}  // namespace shoal::jinja
