#include "coordinator/cluster/write_watch.h"

#include <sys/inotify.h>

#include <string>

namespace shoal::cluster {

void WriteWatch::add(const DiskFile& file) {
  if (!inotify_) inotify_ = FileDescriptor(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  const std::string opened = concat("/proc/self/fd/", file.descriptor());
  const int watch =
      inotify_add_watch(inotify_.get(), opened.c_str(), IN_MODIFY | IN_ATTRIB | IN_MOVE_SELF);
  if (watch >= 0) watches_[file.descriptor()] = watch;
}

WriteWatch::Seen WriteWatch::seen(const DiskFile& file) {
  const auto watch = watches_.find(file.descriptor());
  if (watch == watches_.end()) return {};
  take_events();
  return seen_[watch->second];
}

// The events of a file carry no name, so all have one size.
void WriteWatch::take_events() {
  for (inotify_event event{}; read(inotify_.get(), &event, sizeof(event)) > 0;) {
    if ((event.mask & IN_Q_OVERFLOW) != 0) {
      for (const auto& [descriptor, watch] : watches_) seen_[watch].write = true;
    }
    seen_[event.wd].write |= (event.mask & IN_MODIFY) != 0;
    seen_[event.wd].touch |= (event.mask & (IN_ATTRIB | IN_MOVE_SELF)) != 0;
  }
}

}  // namespace shoal::cluster
