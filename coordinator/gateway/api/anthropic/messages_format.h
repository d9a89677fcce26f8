// Replies as Anthropic's Messages API spells them.
#pragma once

#include <memory>
#include <string>

#include "coordinator/gateway/api/reply.h"

namespace shoal::gateway {

std::unique_ptr<ReplyFormat> make_messages_format(std::string model_name);

}  // namespace shoal::gateway
