#include "coordinator/planner/slowest_host.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace shoal::planning {
namespace {

constexpr double kNegligibleChance = 1e-4;

double seconds_for(const ExpertHolder& holder, uint32_t picks) {
  return holder.seconds_anyway + (picks > 0 ? holder.seconds_if_picked : 0) +
         picks * holder.seconds_per_pick;
}

// Weighs the sets of experts that a token may pick, each by the product of their popularities.
// A holder's sets of each size are a polynomial's coefficients, and holders combine by product.
class PickWeights {
 public:
  PickWeights(std::span<const ExpertHolder> holders, uint32_t picks)
      : picks_(picks), product_(picks + 1) {
    for (const ExpertHolder& holder : holders) {
      double weight = 1;
      for (uint32_t size = 0; size <= picks; ++size) {
        by_holder_and_size_.push_back(weight);
        weight = size < holder.experts
                     ? weight * (holder.experts - size) / (size + 1) * holder.load / holder.experts
                     : 0;
      }
    }
  }

  // Of the sets that take from each holder fewer than its entry in `bounds`.
  double below(std::span<const uint32_t> bounds) {
    std::ranges::fill(product_, 0);
    product_[0] = 1;
    for (size_t holder = 0; holder < bounds.size(); ++holder) {
      const double* weights = &by_holder_and_size_[holder * (picks_ + 1)];
      for (uint32_t total = picks_ + 1; total-- > 0;) {
        double sum = 0;
        for (uint32_t size = 0; size < std::min(bounds[holder], total + 1); ++size) {
          sum += weights[size] * product_[total - size];
        }
        product_[total] = sum;
      }
    }
    return product_[picks_];
  }

 private:
  uint32_t picks_;
  std::vector<double> by_holder_and_size_;
  std::vector<double> product_;
};

}  // namespace

// Walks up through the times that any holder may take, with the chance that all are done by each.
double expected_slowest(std::span<const ExpertHolder> holders, uint32_t picks) {
  struct Finish {
    double seconds;
    size_t holder;
  };
  std::vector<Finish> finishes;
  for (size_t holder = 0; holder < holders.size(); ++holder) {
    for (uint32_t size = 0; size <= picks; ++size) {
      finishes.push_back({seconds_for(holders[holder], size), holder});
    }
  }
  std::ranges::sort(finishes, {}, &Finish::seconds);

  PickWeights weights(holders, picks);
  std::vector<uint32_t> bounds(holders.size(), picks + 1);
  const double all = weights.below(bounds);
  std::ranges::fill(bounds, 0);
  double expected = 0;
  double done = 0;
  for (size_t next = 0; next < finishes.size();) {
    const double seconds = finishes[next].seconds;
    for (; next < finishes.size() && finishes[next].seconds == seconds; ++next) {
      ++bounds[finishes[next].holder];
    }
    const double done_now = weights.below(bounds) / all;
    if (done_now > 1 - kNegligibleChance) return expected + (1 - done) * seconds;
    expected += (done_now - done) * seconds;
    done = done_now;
  }
  return expected;
}

// Each holder's picks are nearly normal, and the greatest of n such lies about sqrt(ln n) standard
// deviations above their mean.
double likely_slowest(std::span<const ExpertHolder> holders, double picks) {
  const double deviations = std::sqrt(std::log(static_cast<double>(holders.size())));
  double slowest = 0;
  for (const ExpertHolder& holder : holders) {
    const double mean = picks * holder.load;
    const double unlucky = mean + deviations * std::sqrt(mean * (1 - holder.load));
    slowest = std::max(slowest, holder.seconds_anyway + holder.seconds_if_picked +
                                    unlucky * holder.seconds_per_pick);
  }
  return slowest;
}

}  // namespace shoal::planning
