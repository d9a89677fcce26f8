#pragma once

#include "coordinator/gateway/answering.h"
#include "coordinator/gateway/api/reply.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace shoal::gateway {

// Submits the request, and answers through the exchange as its tokens come. If that is interrupted,
// the generation is cancelled. The claim covers `bytes_to_start`, and is kept until the reply has
// ended. Call it on the server's thread.
void start_reply(Answering answering, const Tokenizer& tokenizer, ReplyRequest request);

}  // namespace shoal::gateway
