#pragma once

#include <map>

#include "engine/base/disk_file.h"

namespace shoal::cluster {

// Tells a write to a file from a `touch`, which its times cannot do. It hears only what this
// machine's kernel does, and nothing at all if inotify is not to be had. One thread at a time may
// call.
class WriteWatch {
 public:
  struct Seen {
    bool write = false;
    bool touch = false;  // or another change of attributes, or of the name
  };

  // `file` must stay open while this lives.
  void add(const DiskFile& file);
  // Since it was added.
  Seen seen(const DiskFile& file);

 private:
  void take_events();

  FileDescriptor inotify_;
  std::map<int, int> watches_;  // by the file's descriptor
  std::map<int, Seen> seen_;    // by watch
};

}  // namespace shoal::cluster
