#pragma once

#include <cstddef>
#include <cstdint>

namespace shoal::gateway {

// Throws a 429 if one more request would make the queue longer than `max_queue`. It goes by the
// gateway's own count, since the scheduler hears of a burst only after all of it has been let in.
void require_queue_room(size_t open_replies, uint32_t slots, uint32_t max_queue);

}  // namespace shoal::gateway
