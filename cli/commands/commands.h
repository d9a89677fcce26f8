// Each command has a file of its own. It declares its flags, calls `flags.parse()`, does its work,
// and throws an Error if it cannot. Reports go to standard output, and logs to standard error.
#pragma once

#include "cli/flags/flags.h"

namespace shoal::cli {

void convert_command(Flags& flags);
void bench_command(Flags& flags);
void certs_command(Flags& flags);
void chat_command(Flags& flags);
void doctor_command(Flags& flags);
void fit_command(Flags& flags);
void list_command(Flags& flags);
void perplexity_command(Flags& flags);
void plan_command(Flags& flags);
void pull_command(Flags& flags);
void rm_command(Flags& flags);
void serve_command(Flags& flags);
void status_command(Flags& flags);
void worker_command(Flags& flags);

}  // namespace shoal::cli
