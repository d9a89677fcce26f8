// Reading a request's JSON, and writing a reply's.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/tokenizer/memory_meter.h"

namespace shoal::gateway {

// Ordered, because a prompt shows a tool's schema as the client wrote it.
using Json = nlohmann::ordered_json;

inline constexpr size_t kMaxJsonDepth = 128;
inline constexpr size_t kMaxJsonKeys = 4096;  // in one object, whose cost is quadratic in them
inline constexpr size_t kMaxJsonValues = 2'000'000;  // a prompt may be a million token ids

// Throws an ApiError unless `body` is a JSON object within the limits. `meter` is first told what
// the tree will take, with the copies that making a prompt of it needs.
Json parse_body(std::string body, const MemoryMeter& meter = {});

// What reading JSON takes beyond the cost of its bytes, which can be a hundred times their number.
// `parse_body` counts it, but not for JSON inside a string: whoever has that parsed must.
size_t cost_of_values(std::string_view json);

// The string under `model` at the top of a body, or else under `name`. It builds no tree, and stops
// once it knows. Nothing if there is none, or if the body is no JSON up to there. It mends and
// limits the body as `parse_body` does.
std::optional<std::string> model_named_in(std::string& body);

// About the memory that a tree takes.
size_t bytes_of(const Json& value);

// With U+FFFD for whatever is not UTF-8.
std::string serialize(const Json& value);

// The fields of an object in a request. A null counts as absent, and a value of the wrong type
// throws an ApiError that names the field. The object must outlive it.
class Fields {
 public:
  explicit Fields(const Json* object, std::string prefix = "");

  const Json* find(const std::string& name) const;
  std::optional<bool> boolean(const std::string& name) const;
  std::optional<double> real(const std::string& name) const;
  std::optional<int64_t> integer(const std::string& name, int64_t least, int64_t most) const;
  std::optional<std::string> text(const std::string& name) const;
  // Has no fields if it is absent.
  Fields object(const std::string& name) const;
  // Of an array of objects; none if it is absent.
  std::vector<Fields> objects(const std::string& name) const;
  std::string required_text(const std::string& name) const;

  // From the top of the body, such as "messages[2].content".
  std::string path(const std::string& name) const { return prefix_ + name; }

  // Throws "'NAME' PROBLEM".
  [[noreturn]] void refuse(const std::string& name, std::string_view problem,
                           std::string code = "invalid_value") const;
  // Throws "'NAME' must be EXPECTED, not ...", with what it is instead.
  [[noreturn]] void expected(const std::string& name, std::string_view expected) const;

 private:
  const Json* object_;
  std::string prefix_;
};

}  // namespace shoal::gateway
