// What the director is told of the workers, and what it has done to them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "coordinator/director/placement.h"

namespace shoal::director {

// A plan that is to run in an epoch.
struct Attempt {
  uint64_t epoch = 0;  // zero for none
  std::shared_ptr<const Placement> placement;
};

// Why an attempt cannot go on, though its workers are still there.
struct Setback {
  enum class Kind : uint8_t {
    kBrokenLink,    // or transfer or step; it need not be this worker's fault
    kNoRoom,        // on its disk
    kRefusal,       // it could not take its share for any other reason
    kDeviceFault,   // while serving
    kModelChanged,  // no worker is at fault
  };

  Kind kind = Kind::kRefusal;
  std::string worker;
  std::string cause;
  uint64_t room_bytes = 0;  // for weights, with kNoRoom
};

struct Order {
  enum class Kind : uint8_t {
    kRelease,      // end the session of one that is leaving
    kDismiss,      // end its session, and leave it alone for the backoff
    kRestart,      // the same, but restart it at once if it is the server's own
    kMeasurePace,  // of a slow one that holds no share
    kVacate,       // have it free all that it holds of the model
  };

  Kind kind = Kind::kRelease;
  std::string worker;
  std::string cause;
};

// What the roster knows of workers that have no session.
struct Absence {
  std::string absentee;   // names one that is expected, and says why it is not here; or is empty
  bool may_grow = false;  // whether workers may yet appear that are unknown now
};

// How things stand, for users.
struct Outlook {
  bool ready = false;
  bool accepting = false;
  bool recovering = false;
  uint64_t recoveries = 0;
  uint32_t full_context = 0;
  uint32_t accepted_context = 0;
  std::string detail;
};

}  // namespace shoal::director
