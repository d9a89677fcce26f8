#include "coordinator/gateway/reporter.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>
#include <new>
#include <nlohmann/json.hpp>

#include "coordinator/gateway/dispatcher.h"
#include "coordinator/gateway/telemetry/ollama_reports.h"

namespace shoal::gateway {
namespace {

std::string unescaped(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      curl_easy_unescape(nullptr, text.c_str(), 0, nullptr), curl_free);
  if (!plain) throw std::bad_alloc();
  return plain.get();
}

std::optional<std::string> model_in_query(const std::string& query) {
  constexpr std::string_view kKey = "&model=";
  const size_t at = ('&' + query).find(kKey);
  if (at == std::string::npos) return std::nullopt;
  std::string value = query.substr(at + kKey.size() - 1);
  value.resize(std::min(value.size(), value.find('&')));
  std::ranges::replace(value, '+', ' ');
  return unescaped(value);
}

HttpResponse probe(const std::optional<std::string>& trouble, const Get& get) {
  if (trouble) return not_ready(get.caller ? *trouble : "").response();
  return {.body = R"({"status":"ok"})"};
}

}  // namespace

// Until the models are known, one with no name stands for them.
std::vector<ModelState> Reporter::states() const {
  std::vector<ModelState> all;
  if (!catalog_) all.push_back({&unknown_, {.detail = "getting the model"}});
  for (size_t index = 0; catalog_ && index < catalog_->models().size(); ++index) {
    const Catalog::Model& model = catalog_->models()[index];
    all.push_back({&model.facts(), model.cluster().status()});
  }
  for (ModelState& state : all) drain_.describe_in(state.status);
  return all;
}

std::optional<std::string> Reporter::why_closed(std::span<const ModelState> models) const {
  const auto is_open = [](const ModelState& model) {
    return model.status.accepting || !model.status.is_pinned;
  };
  if (!drain_.has_begun() && std::ranges::any_of(models, is_open)) return std::nullopt;
  return models.front().status.detail;
}

uint32_t Reporter::require_accepting() const {
  const std::vector<ModelState> all = states();
  if (const std::optional<std::string> cause = why_closed(all)) throw not_ready(*cause);
  uint32_t slots = 0;
  for (const ModelState& model : all) slots += model.status.slots;
  return std::max(slots, 1U);
}

const Catalog::Model& Reporter::model_asked_for(const Get& get) const {
  const std::optional<std::string> name = model_in_query(get.request.query);
  return name ? catalog_->named(name) : catalog_->foremost();
}

HttpResponse Reporter::live(const Get& get) const { return probe(std::nullopt, get); }

HttpResponse Reporter::readiness(const Get& get) const { return probe(why_closed(states()), get); }

// A model that is not wanted has nothing wrong with it.
HttpResponse Reporter::health(const Get& get) const {
  for (const auto& [facts, status] : states()) {
    const bool is_wanted =
        status.is_pinned || status.is_starting || status.presence == Presence::kLoaded;
    if (!status.ready && (is_wanted || drain_.has_begun())) return probe(status.detail, get);
  }
  return live(get);
}

HttpResponse Reporter::models(const Get& /*get*/) const {
  require_accepting();
  Json list = Json::array();
  for (const ModelState& state : states()) list.push_back(model_report(state, created_));
  return {.body = serialize({{"object", "list"}, {"data", std::move(list)}})};
}

HttpResponse Reporter::model(const Get& get) const {
  constexpr std::string_view kFolder = "/models/";
  require_accepting();
  const std::string& path = get.request.path;
  const std::string name = unescaped(path.substr(path.find(kFolder) + kFolder.size()));
  return {.body = serialize(model_report(states()[catalog_->named(name).index()], created_))};
}

Reporter::SlowReport Reporter::props(const Get& get) const {
  require_accepting();
  const Catalog::Model& asked = model_asked_for(get);
  return [&asked, state = states()[asked.index()]] {
    return HttpResponse{.body = props_report(asked.served(), state)};
  };
}

HttpResponse Reporter::openapi(const Get& /*get*/) const {
  return {.body = std::string(openapi_description())};
}

HttpResponse Reporter::cluster(const Get& get) const {
  const std::vector<ModelState> all = states();
  const size_t index = catalog_ ? model_asked_for(get).index() : 0;
  return {.body = cluster_report(all[index].facts->name, all[index].status,
                                 std::span(all).first(catalog_ ? all.size() : 0),
                                 metrics_.of_model(index).token_totals(), get.caller->sees_usage)};
}

HttpResponse Reporter::metrics(const Get& get) const {
  return {.body = metrics_.text(states(), server_.memory(), get.caller->sees_usage),
          .content_type = kMetricsContentType};
}

HttpResponse Reporter::ollama_tags(const Get& /*get*/) const {
  require_accepting();
  return {.body = gateway::ollama_tags(states())};
}

HttpResponse Reporter::ollama_running(const Get& /*get*/) const {
  return {.body = gateway::ollama_running(states())};
}

HttpResponse Reporter::ollama_version(const Get& /*get*/) const { return {.body = kOllamaVersion}; }

}  // namespace shoal::gateway
