#include "coordinator/gateway/queue_limit.h"

#include "coordinator/gateway/api/api_error.h"
#include "engine/base/error.h"

namespace shoal::gateway {

void require_queue_room(size_t open_replies, uint32_t slots, uint32_t max_queue) {
  if (open_replies < size_t{slots} + max_queue) return;
  throw ApiError{.status = 429,
                 .message = concat("every slot is taken, and ", max_queue,
                                   " requests (--max-queue) are waiting; try again shortly"),
                 .code = "queue_full"};
}

}  // namespace shoal::gateway
