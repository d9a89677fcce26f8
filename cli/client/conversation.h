#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/client/gateway_client.h"

namespace shoal::cli {

// A chat with a gateway's model, printed as it comes: the thinking on standard error, and the
// answers on standard output.
class Conversation {
 public:
  // `fields` is a JSON object that every request starts from. `client` must outlive it.
  Conversation(const GatewayClient& client, std::string fields, std::string system);

  void set_system(std::string system) { system_ = std::move(system); }
  void set_thinking(bool think) { think_ = think; }
  void clear() { turns_.clear(); }

  // These return a line about the reply's speed. Once `stopped` holds the reply ends, and what has
  // come of it is kept. They throw an Error if the gateway refuses or fails; an earlier answer
  // then stays, unless a new one has begun.
  std::string ask(std::string question, const std::function<bool()>& stopped);
  std::string ask_again(const std::function<bool()>& stopped);

 private:
  struct Turn {
    std::string question;
    std::string reasoning;
    std::string answer;
  };
  class ReplyPrinter;

  std::string request() const;

  const GatewayClient& client_;
  std::string fields_;
  std::string system_;
  std::optional<bool> think_;
  std::vector<Turn> turns_;
};

}  // namespace shoal::cli
