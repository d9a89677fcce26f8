#include "cli/terminal/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "cli/terminal/logging.h"
#include "cli/terminal/terminal.h"
#include "engine/base/error.h"

namespace shoal::cli {
namespace {

constexpr int kHistoryLines = 1000;
// A terminal that has been told to puts a paste between "\e[200~" and this.
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

// The API takes UTF-8 whatever the user's locale is. Other threads keep theirs.
class Utf8Locale {
 public:
  Utf8Locale() = default;
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(previous_);
    if (own_ != nullptr) freelocale(own_);
  }

 private:
  locale_t own_ = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t previous_ = uselocale(own_);
};

void mark_pastes(bool on) {
  if (terminal_columns(STDERR_FILENO) > 0) std::fputs(on ? "\x1b[?2004h" : "\x1b[?2004l", stderr);
}

const char* prompt(EditLine* /*editor*/) { return "> "; }

unsigned char insert_paste(EditLine* editor, wint_t /*key*/) {
  std::wstring text;
  for (wchar_t letter = 0; !text.ends_with(kPasteEnd);) {
    if (el_wgetc(editor, &letter) != 1) return CC_EOF;
    text += letter == L'\r' ? L'\n' : letter;
  }
  text.resize(text.size() - kPasteEnd.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

unsigned char break_line(EditLine* editor, wint_t /*key*/) {
  el_winsertstr(editor, L"\n");
  return CC_REFRESH;
}

unsigned char drop_line(EditLine* editor, wint_t /*key*/) {
  const LineInfoW& line = *el_wline(editor);
  const auto length = static_cast<int>(line.lastchar - line.buffer);
  if (length == 0) {
    print_aside("\nCtrl-D or /exit leaves.\n");
    return CC_REDISPLAY;  // to end an empty line would be to end the input
  }
  el_cursor(editor, length);
  el_deletestr(editor, length);
  return CC_REFRESH;
}

unsigned char suspend(EditLine* editor, wint_t /*key*/) {
  mark_pastes(false);
  el_set(editor, EL_PREP_TERM, 0);
  kill(0, SIGTSTP);
  el_set(editor, EL_PREP_TERM, 1);
  mark_pastes(true);
  return CC_REDISPLAY;
}

}  // namespace

class LineEditor::Impl {
 public:
  explicit Impl(std::filesystem::path history_file) : file_(std::move(history_file)) {
    if (!history_ || !editor_) fail("cannot set up the terminal for editing");
    change_history(H_SETSIZE, kHistoryLines);
    change_history(H_SETUNIQUE, 1);
    load_history();

    EditLine* editor = editor_.get();
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_PROMPT, prompt);
    el_set(editor, EL_HIST, history, history_.get());
    el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
    el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
    // Ctrl-C and Ctrl-Z come as keys. libedit's own handlers would pass each signal, even a
    // SIGTERM, on to the whole process group.
    el_set(editor, EL_SETTY, "-d", "-isig", nullptr);
    bind(L"^C", L"drop-line", drop_line);
    bind(L"^Z", L"suspend", suspend);
    bind(L"\\e[200~", L"insert-paste", insert_paste);
    bind(L"\\e^M", L"break-line", break_line);
    bind(L"\\e^J", L"break-line", break_line);
    el_source(editor, nullptr);
  }

  std::optional<std::string> read() {
    el_resize(editor_.get());
    mark_pastes(true);
    int length = 0;
    const char* typed = el_gets(editor_.get(), &length);
    mark_pastes(false);
    if (typed == nullptr) {
      std::fputs("\n", stderr);
      return std::nullopt;
    }
    std::string line = typed;
    while (line.ends_with('\n')) line.pop_back();
    if (!line.empty()) remember(line);
    return line;
  }

 private:
  using Action = unsigned char (*)(EditLine*, wint_t);

  void bind(const wchar_t* keys, const wchar_t* name, Action action) {
    el_wset(editor_.get(), EL_ADDFN, name, name, action);
    el_wset(editor_.get(), EL_BIND, keys, name, nullptr);
  }

  template <typename... Arguments>
  bool change_history(int operation, Arguments... arguments) {
    HistEvent event{};
    return history(history_.get(), &event, operation, arguments...) >= 0;
  }

  // The file's first line names libedit's version of the format.
  void load_history() {
    std::error_code absent;
    if (std::filesystem::file_size(file_, absent) == 0 || absent) return;
    change_history(H_CLEAR);
    if (!change_history(H_LOAD, file_.c_str())) give_up_on_file("is not in a known format");
  }

  void remember(const std::string& line) {
    load_history();  // for what other chats have added
    change_history(H_ENTER, line.c_str());
    if (file_.empty()) return;
    const std::filesystem::path draft = concat(file_.string(), '.', getpid());
    std::error_code error;
    std::filesystem::create_directories(file_.parent_path(), error);
    // libedit lets only the owner read it.
    const bool written = change_history(H_SAVE, draft.c_str());
    if (written) std::filesystem::rename(draft, file_, error);
    if (!written || error) give_up_on_file("cannot be written");
  }

  void give_up_on_file(const char* problem) {
    log_notice(concat(file_.string(), ' ', problem, ", so this chat's history is not kept"));
    file_.clear();
  }

  const Utf8Locale locale_;
  std::filesystem::path file_;
  const std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  const std::unique_ptr<EditLine, decltype(&el_end)> editor_{
      el_init("shoal", stdin, stderr, stderr), el_end};
};

LineEditor::LineEditor(std::filesystem::path history_file)
    : impl_(std::make_unique<Impl>(std::move(history_file))) {}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read() { return impl_->read(); }

std::filesystem::path default_history_file() {
  for (const auto& [name, below] : {std::pair{"XDG_STATE_HOME", "."}, {"HOME", ".local/state"}}) {
    const char* folder = std::getenv(name);
    if (folder == nullptr || *folder == '\0') continue;
    return (std::filesystem::path(folder) / below / "shoal/chat-history").lexically_normal();
  }
  return {};
}

}  // namespace shoal::cli
