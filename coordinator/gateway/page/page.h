// The web page. Its files are in files/, and the build embeds them as they are.
#pragma once

#include <span>
#include <string_view>

#include "coordinator/gateway/http/http_server.h"

namespace shoal::gateway {

inline constexpr std::string_view kPagePath = "/page/";

struct PageFile {
  std::string_view name;
  std::string_view contents;
};

std::span<const PageFile> page_files();

// The file at /page/NAME, or index.html for a browser that asks for /; null for all else.
const PageFile* page_file_for(const HttpRequest& request);

void send_page_file(const PageFile& file, HttpExchange& exchange);

}  // namespace shoal::gateway
