#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace shoal::cli {

// Prints rows of cells in aligned columns.
void print_table(std::ostream& out, const std::vector<std::vector<std::string>>& rows);

}  // namespace shoal::cli
