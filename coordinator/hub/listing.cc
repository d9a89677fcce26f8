#include "coordinator/hub/listing.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <thread>

#include "coordinator/hub/http.h"

namespace shoal::hub {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxAnswerBytes = 64 << 20;
constexpr int kMaxPages = 1000;
constexpr int kMaxRetries = 4;
constexpr std::chrono::milliseconds kFirstRetryPause(150);
constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Whether it stays inside a folder that it is joined to, and prints harmlessly.
bool is_safe_path(const std::string& path) {
  const auto is_odd = [](unsigned char letter) { return letter < ' ' || letter == '\\'; };
  const std::string fenced = "/" + path + "/";
  const auto has = [&](const char* step) { return fenced.find(step) != std::string::npos; };
  return std::ranges::none_of(path, is_odd) && !has("//") && !has("/./") && !has("/../");
}

struct Page {
  Json body;
  std::string next_query;  // such as "?cursor=abc"; empty on the last page
};

// Takes only the query from `<URL>; rel="next"`, so that a link cannot lead the token elsewhere.
std::string next_query(const std::string& link) {
  const size_t relation = link.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const size_t begin = link.rfind('?', relation);
  return begin == std::string::npos ? "" : link.substr(begin, link.find('>', begin) - begin);
}

Page get_page_once(HttpClient& client, const std::string& path) {
  std::string body;
  const std::string link = client.get(path, [&](uint64_t /*offset*/, std::string_view bytes) {
    if (body.size() > kMaxAnswerBytes) throw Unreachable("the hub's listing does not end");
    body += bytes;
    return true;
  });
  return {Json::parse(body), next_query(link)};
}

// A proxy with no network behind it fails as a hub with a hiccup does, so the tries are brief.
Page get_page(HttpClient& client, const std::string& path) {
  for (int retries = 0;; ++retries) {
    try {
      return get_page_once(client, path);
    } catch (const Interrupted&) {
      if (retries == kMaxRetries) throw;
    }
    std::this_thread::sleep_for(kFirstRetryPause * (1 << retries));
  }
}

void add_files(const Json& entries, Revision& revision, const Observer& observer) {
  for (const Json& entry : entries.get_ref<const Json::array_t&>()) {
    if (entry.at("type") != "file") continue;
    const bool large = entry.contains("lfs") && !entry["lfs"].is_null();
    const Json& blob = large ? entry["lfs"] : entry;
    RepositoryFile file{entry.at("path"), blob.at("size"), blob.at("oid")};
    if (!is_hex(file.hash, large ? kSha256Digits : kSha1Digits)) file.hash.clear();
    if (is_safe_path(file.path)) {
      revision.files.push_back(std::move(file));
    } else {
      observer.notice("refusing the unsafe file name " + entry["path"].dump());
    }
  }
}

}  // namespace

Revision fetch_listing(const std::string& repository, const Settings& settings,
                       const Observer& observer) {
  const std::string api = "/api/models/" + repository;
  HttpClient client(settings);
  try {
    Revision revision{.commit = get_page(client, api + "/revision/main").body.at("sha")};
    if (!is_hex(revision.commit, kSha1Digits))
      fail("the hub gave no valid commit for ", repository);
    std::string query = "?recursive=true";
    for (int pages = 0; !query.empty(); ++pages) {
      if (pages == kMaxPages) throw Unreachable("the hub's listing does not end");
      const Page page = get_page(client, concat(api, "/tree/", revision.commit, query));
      add_files(page.body, revision, observer);
      query = page.next_query;
    }
    return revision;
  } catch (const Json::exception&) {
    // Such as a network's log-in page.
    throw Unreachable(concat("what answers at ", settings.endpoint, " is not a model hub"));
  }
}

}  // namespace shoal::hub
