// gRPC rewords its errors from one release to the next, and CI has only one release. So these are
// the statuses that 1.83 gave for each fault. tests/proto/transport/test_link_tls.py causes the
// faults afresh.
#include "proto/transport/channels.h"

#include <grpcpp/support/status.h>

#include <string>

#include "tests/support/support.h"

namespace shoal {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

std::string explain_unreachable(const std::string& last_error, const LinkSecurity& security) {
  return explain_failure(
      {grpc::UNAVAILABLE, "failed to connect to all addresses; last error: " + last_error},
      security);
}

TEST(ExplainFailure, KeepsOnlyTheSystemsWords) {
  EXPECT_EQ(
      explain_unreachable(
          "UNKNOWN: ipv4:127.0.0.1:1: Failed to connect to remote host: Connection refused", {}),
      "Connection refused");
  EXPECT_EQ(explain_failure({grpc::UNAVAILABLE,
                             "errors resolving box:1: [field:hostname lookup error:address lookup "
                             "failed for box:1: Could not contact DNS servers]"},
                            {}),
            "Could not contact DNS servers");
  EXPECT_EQ(explain_failure({grpc::DEADLINE_EXCEEDED, "Stream removed (Deadline Exceeded)"}, {}),
            "Stream removed (Deadline Exceeded)");
}

TEST(ExplainFailure, TellsAPlainListenerFromAnotherAuthority) {
  const LinkSecurity security{.tls_dir = "certs"};
  const std::string failed =
      "UNKNOWN: ipv4:127.0.0.1:1: Tls handshake failed (TSI_PROTOCOL_FAILURE): SSL_ERROR_SSL: ";
  EXPECT_THAT(
      explain_unreachable(failed + "error:0A00010B:SSL routines::wrong version number", security),
      StartsWith("it does not speak TLS"));
  EXPECT_THAT(
      explain_unreachable(failed + "error:0A000086:SSL routines::certificate verify failed: "
                                   "self-signed certificate in certificate chain",
                          security),
      StartsWith("its certificate is from another CA"));
}

TEST(ExplainFailure, BlamesThisNodesFilesForAChannelWithoutCredentials) {
  EXPECT_THAT(
      explain_failure({grpc::INVALID_ARGUMENT, "grpc::ChannelCredentials argument is null."},
                      {.tls_dir = "/no/such/folder"}),
      HasSubstr("/no/such/folder"));
}

}  // namespace
}  // namespace shoal
