#include "coordinator/planner/plan.h"

namespace shoal {

std::string_view split_name(Split split) {
  switch (split) {
    case Split::kLayers:
      return "layers";
    case Split::kExperts:
      return "experts";
    case Split::kAuto:
      break;
  }
  return "auto";
}

}  // namespace shoal
