// What a template can call. Each throws if there is nothing of that name, or if the arguments do
// not fit.
#pragma once

#include <string_view>

#include "coordinator/text/jinja/arguments.h"
#include "coordinator/text/jinja/value.h"

namespace shoal::jinja {

// A filter or a method.
using Builtin = Value (*)(const Value& subject, Arguments& arguments);

// `subject | name(arguments)`
Value apply_filter(std::string_view name, const Value& subject, Arguments& arguments);
// `subject is name(arguments)`
bool apply_test(std::string_view name, const Value& subject, Arguments& arguments);

// Null if the subject has no such method.
Builtin find_method(const Value& subject, std::string_view name);
// Pays for reading the subject, and checks that all the arguments are used.
Value call_builtin(Builtin builtin, std::string_view name, const Value& subject,
                   Arguments& arguments);

// `subject.name`, which prefers a method to an item, and `subject[key]`, which prefers the item.
Value get_attribute(const Value& subject, const Value& name, Budget& budget);
Value get_item(const Value& subject, const Value& key, Budget& budget);

// range, dict, raise_exception or strftime_now; undefined for any other name.
Value find_function(std::string_view name);

// A mapping and named values, as `dict` and `namespace` take them.
Dict take_entries(Arguments& arguments);

}  // namespace shoal::jinja
