#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/store.h"
#include "cli/terminal/figures.h"
#include "cli/terminal/table.h"
#include "cli/terminal/terminal.h"
#include "engine/base/size_text.h"

namespace shoal::cli {
namespace {

std::string bytes_text(uint64_t bytes) { return size_text(static_cast<double>(bytes)); }

}  // namespace

void list_command(Flags& flags) {
  Store store;
  bool json = false;
  store.declare(flags);
  flags.json(json);
  flags.example("shoal list");
  flags.parse();
  store.read();

  nlohmann::ordered_json report = nlohmann::ordered_json::array();
  std::vector<std::vector<std::string>> rows = {{"NAME", "SIZE", "WHAT"}};
  uint64_t total = 0;
  for (const StoredItem& item : store.items()) {
    report.push_back({{"name", item.name},
                      {"kind", item.kind},
                      {"model", item.model},
                      {"path", item.path.string()},
                      {"bytes", item.bytes},
                      {"in_use", item.is_in_use}});
    rows.push_back({printable(item.name), bytes_text(item.bytes),
                    printable(concat(item.kind, item.model.empty() ? "" : " of ", item.model,
                                     item.is_in_use ? ", in use" : ""))});
    total += item.bytes;
  }
  if (json) return print_json(std::cout, report);
  if (!store.items().empty()) print_table(std::cout, rows);
  std::cout << (store.items().empty() ? "Nothing has been downloaded or cached here.\n"
                                      : concat("In all, ", bytes_text(total), ".\n"));
}

void rm_command(Flags& flags) {
  Store store;
  std::string name;
  bool dry_run = false;
  flags.operand("NAME", name, "As `shoal list` or -hf has it");
  store.declare(flags);
  flags.toggle("--dry-run", dry_run, "Say what would be deleted, and delete nothing");
  flags.example("shoal rm HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0");
  flags.parse();
  if (name.empty()) fail("name what to delete; `shoal list` gives the names");
  store.read();

  const StoredItem& item = store.find(name);
  if (dry_run) {
    std::cout << printable(
        concat("This would delete ", item.name, ", of ", bytes_text(item.bytes), ".\n"));
    return;
  }
  std::cout << printable(
      concat("Deleted ", item.name, ", which frees ", bytes_text(item.remove()), ".\n"));
  const std::string repository = item.name.substr(0, item.name.find(':') + 1);
  for (const StoredItem& other : store.items()) {
    if (&other == &item || other.kind != "source" || !other.name.starts_with(repository)) continue;
    std::cout << printable(concat("What it was made from stays, since other programs may use it: ",
                                  other.name, ", of ", bytes_text(other.bytes), ".\n"));
  }
}

}  // namespace shoal::cli
