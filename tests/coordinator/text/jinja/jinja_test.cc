// What jinja2 cannot be the oracle for: origins, limits and messages. test_jinja.py has the rest.
#include "coordinator/text/jinja/json_input.h"
#include "coordinator/text/jinja/template.h"
#include "tests/coordinator/text/tokenizer/test_vocabulary.h"
#include "tests/support/support.h"

namespace shoal::jinja {
namespace {

using testing::fails_with;

std::string render(const std::string& source) {
  const Value variables = parse_json(R"({"x": " a,b ", "d": {"k": "v\n", "n": 1}})");
  return testing::show_origins(Template(source).render(variables.dict()));
}

void expect_failure(const std::string& source, const std::string& message) {
  EXPECT_THAT([&] { render(source); }, fails_with(message)) << source.substr(0, 200);
}

std::string repeated(const std::string& text, int times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST(Jinja, EveryByteKeepsItsOrigin) {
  for (const auto& [expression, shown] : std::vector<std::pair<std::string, std::string>>{
           {"'<' + x ~ 1 ~ '>'", "<« a,b »1>"},
           {"('<' + x + '>')[:3]", "<« a»"},
           {"('<' + x)[::-1]", "« b,a »<"},
           {"('<' + x)[2]", "«a»"},
           {"(' <' + x) | trim", "<« a,b»"},
           {"('<' + x + '>').split(',') | join('|')", "<« a»|«b »>"},
           {"x.rsplit(',', 1)[1]", "«b »"},
           {"x.replace(',', '|')", "« a»|«b »"},
           {"'<,>' | replace(',', x)", "<« a,b »>"},
           {"('t' + x) | upper", "T« A,B »"},
           {"(x[1] + '|') * 2", "«a»|«a»|"},
           {"d | tojson", R"({"«k»": "«v\n»", "«n»": 1})"},
           {"d", R"({'«k»': '«v\n»', '«n»': 1})"},
           {"[1, 2] | tojson(separators=(x, x))", "[1« a,b »2]"},
           {"d | first", "«k»"},
           {"'<%s>' % x", "<« a,b »>"},
           {"'<{}>'.format(x)", "<« a,b »>"},
           {"x | indent('>', true)", ">« a,b »"},
           {"strftime_now(x)", "« a,b »"},
       }) {
    EXPECT_EQ(render("{{ " + expression + " }}"), shown) << expression;
  }
  EXPECT_EQ(
      render("{% macro m(a) %}<{{ a }}>{% endmacro %}{% set y %}{{ m(x) }}{% endset %}{{ y }}"),
      "<« a,b »>");
}

TEST(Jinja, AGenerationBlockPrintsItsBody) {
  EXPECT_EQ(render("a{% generation %}{{ 1 }}{% endgeneration %}b"), "a1b");
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  expect_failure("a\n{# \n #}\n{% include 'x' %}", "line 4: the tag 'include'");
  expect_failure("\n{{- 1 | wordwrap -}}\n\n", "line 2: the filter 'wordwrap' is not supported");
  expect_failure("\n\n{{ x.zfill(3) }}", "line 3: cannot call an undefined value ('zfill')");
  expect_failure("{{ d.gone.x }}", "found an undefined value ('gone')");
  expect_failure("{% if x %}\n", "expected 'endif', but found the end of the template");
  expect_failure("{{ x + 1 }}", "cannot combine a string with an integer");
  expect_failure("{{ 2 ** 64 }}", "overflows");
}

TEST(Jinja, BoundsWorkAndOutput) {
  const auto again = [](const std::string& first, const std::string& next) {
    return "{% set ns = namespace(v=" + first +
           ") %}{% for i in range(100) %}{% set ns.v = " + next + " %}{% endfor %}";
  };
  for (const std::string& source : {
           std::string("{% for i in range(10 ** 15) %}{% endfor %}"),
           std::string(
               "{% set r = range(9999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}"),
           std::string("{{ x * 2 ** 62 }}"),
           std::string("{{ d | tojson(indent=10 ** 12) }}"),
           again("x", "ns.v + ns.v"),
           again("[1]", "ns.v + ns.v"),
           again("1", "[ns.v, ns.v]") + "{{ ns.v }}",
           again("1", "[ns.v, ns.v]") + "{{ ns.v == ns.v }}",
       }) {
    expect_failure(source, "too much work");
  }
}

TEST(Jinja, BoundsDepth) {
  for (const char* opening : {"(", "[", "not ", "-", "1 if 1 else ", "x is eq ["}) {
    expect_failure("{{ " + repeated(opening, 50000) + "1 }}", "nested too deep");
  }
  expect_failure("{{ x" + repeated(".y", 50000) + " }}", "nested too deep");
  expect_failure(repeated("{% if x %}", 50000), "nested too deep");
  expect_failure("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recurses too deep");
  const std::string loop =
      "{% set ns = namespace(v=1) %}{% for i in range(100000) %}{% set ns.v = ";
  expect_failure(loop + "[ns.v] %}{% endfor %}", "nested more than");
  expect_failure(loop + "{'k': ns.v}.get %}{% endfor %}", "nested more than");
  EXPECT_EQ(render(loop + "namespace(v=ns.v, all=ns) %}{% endfor %}done"), "done");
  EXPECT_EQ(render("{{ 0" + repeated(" + 1", 50000) + " }}"), "50000");
}

TEST(Jinja, AMacroCannotOutliveItsBlock) {
  expect_failure(
      "{% set ns = namespace() %}{% for i in [1] %}{% macro m() %}{{ i }}{% endmacro %}"
      "{% set ns.m = m %}{% endfor %}{{ ns.m() }}",
      "outside the block");
}

// Copying the text at each turn would take far more than the budget.
TEST(Jinja, GrowsAStringOrAListInLinearTime) {
  EXPECT_EQ(render("{% set ns = namespace(s='', l=[]) %}{% for i in range(100000) %}"
                   "{% set ns.s = ns.s + x + '.' %}{% set ns.l = ns.l + [i] %}{% endfor %}"
                   "{{ ns.s | length }} {{ ns.l | length }}"),
            "600000 100000");
}

}  // namespace
}  // namespace shoal::jinja
