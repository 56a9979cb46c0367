// Which config serves a call of an exported kernel, by the rules of kernels/selection.py.
#pragma once

#include <driver_types.h>
#include <vector_types.h>

#include "comparison.h"

namespace autotune::launch {

// For each operand, its shape, its layout or its one value.
using Problem = std::vector<Numbers>;

inline Numbers listing(const Extents& extents) { return {extents.begin(), extents.end()}; }

// Sizes are compared on a log scale, axis by axis, as in kernels/problem.py.
inline double gap(const Numbers& ours, const Numbers& theirs) {
  const double mismatch = 4;
  const auto between = [&](double a, double b) {
    return a * b >= 0 ? std::fabs(std::log2((1 + std::fabs(a)) / (1 + std::fabs(b)))) : mismatch;
  };
  double sum = 0, volumes[] = {1, 1};
  if (ours.size() == theirs.size()) {
    for (size_t axis = 0; axis < ours.size(); ++axis) sum += between(ours[axis], theirs[axis]);
    return sum;
  }
  for (double extent : ours) volumes[0] *= extent;
  for (double extent : theirs) volumes[1] *= extent;
  return mismatch + between(volumes[0], volumes[1]);
}

// One config, compiled for one architecture. `Values` holds the numbers of a call.
template <class Values>
struct Variant {
  const char* config;
  Geometry tuned;
  // The user's constraints, grid, block and shared memory, as far as they could be carried over.
  std::optional<Geometry> (*fit)(const Card&, const Values&, const Buffers&);
  void (*launch)(const Queue&, const Geometry&, const Values&, const Buffers&);
};

enum class Standing { current, stale, failed };

template <class Values>
struct Entry {
  Card card;
  Problem problem;
  Standing standing;
  bool may_lend, reads_card;
  // The second is the first valid config.
  std::optional<Variant<Values>> winner, first;
  std::vector<Bounds> bounds;
};

template <class Values>
class Selection {
 public:
  // `is_key` says which of a problem's operands count before all others.
  Selection(std::vector<bool> is_key, std::vector<Entry<Values>> entries)
      : is_key(std::move(is_key)), entries(std::move(entries)) {}

  void launch(CUstream stream, const Values& values, const Buffers& buffers, Problem problem) {
    require_apart(buffers);
    const Queue queue(stream, 0);
    const Call call = {queue, values, buffers, {queue.context, std::move(problem)}};
    const Choice choice = serving(call);
    choice.variant->launch(queue, choice.geometry, values, buffers);
  }

 private:
  using Key = std::pair<unsigned long long, Problem>;

  struct Call {
    const Queue& queue;
    const Values& values;
    const Buffers& buffers;
    Key key;
  };

  struct Choice {
    const Variant<Values>* variant = nullptr;
    Geometry geometry = {};
    std::string refusal = {};
  };

  static constexpr size_t most_settled = 4096;

  const std::vector<bool> is_key;
  const std::vector<Entry<Values>> entries;
  std::mutex lock;
  std::map<Key, Choice> settled;

  Choice serving(const Call& call) {
    std::unique_lock<std::mutex> held(lock);
    const auto known = settled.find(call.key);
    Choice choice;
    if (known != settled.end()) {
      choice = known->second;
    } else {
      held.unlock();
      const bool is_settled = choose(call, choice);
      held.lock();
      if (settled.size() == most_settled) settled.clear();
      if (is_settled) settled[call.key] = choice;
    }
    return choice.variant ? choice : throw Error(CUDA_ERROR_NOT_SUPPORTED, choice.refusal);
  }

  // Returns whether the choice holds for later calls too.
  bool choose(const Call& call, Choice& choice) const {
    const auto ranked = nearest_first(call);
    const Entry<Values>* lender = nullptr;
    Choice first;
    for (const Entry<Values>* entry : ranked) {
      const bool is_own =
          entry->problem == call.key.second && entry->card.is_model_of(call.queue.card());
      if (is_own && entry->standing == Standing::failed) {
        return refuse(choice, "the last tune of these sizes found no right config");
      }
      if (!lender && (choice = fitted(call, *entry, entry->winner)).variant) lender = entry;
      if (is_own && lender == entry && entry->standing == Standing::current) return true;
      if (!first.variant) first = fitted(call, *entry, entry->first);
    }
    if (!lender || !first.variant) {
      return refuse(choice,
                    "these sizes were not tuned on this card, and no config carries over to them: "
                    "where= rules it out, or a function is not plain integer arithmetic");
    }
    const std::string config = choice.variant->config;
    if (config == first.variant->config) return true;
    if (!lender->may_lend || call.queue.is_capturing()) {
      choice = first;
      return !lender->may_lend;
    }

    const auto run = [&](const Choice& each) -> Run {
      return [&](const Buffers& copies) {
        each.variant->launch(call.queue, each.geometry, call.values, copies);
      };
    };
    const Verdict verdict =
        compare(call.queue, call.buffers, run(choice), run(first), lender->bounds);
    if (verdict.complaint.empty()) return verdict.is_telling;
    return refuse(choice, config + " disagrees with the first valid config, " +
                              first.variant->config +
                              ", at sizes that it was not tuned for: " + verdict.complaint +
                              ". Tune the kernel on these, and export it again.");
  }

  static bool refuse(Choice& choice, const std::string& reason) {
    choice = {nullptr, {}, reason};
    return true;
  }

  static Choice fitted(const Call& call, const Entry<Values>& entry,
                       const std::optional<Variant<Values>>& variant) {
    if (!variant) return {};
    const Card& card = call.queue.card();
    if (entry.problem == call.key.second && (!entry.reads_card || entry.card.is_model_of(card))) {
      return {&*variant, variant->tuned};
    }
    try {
      if (const auto geometry = variant->fit(card, call.values, call.buffers)) {
        return {&*variant, *geometry};
      }
    } catch (const NoAnswer&) {
    }
    return {};
  }

  std::vector<const Entry<Values>*> nearest_first(const Call& call) const {
    const Card& card = call.queue.card();
    const Problem& problem = call.key.second;
    const auto rank = [&](const Entry<Values>* entry) {
      double in_key = 0, in_all = 0;
      for (size_t at = 0; at < problem.size(); ++at) {
        const double apart = gap(problem[at], entry->problem[at]);
        in_key += is_key[at] * apart, in_all += apart;
      }
      return std::tuple(entry->problem != problem, in_key, in_all, !entry->card.is_model_of(card),
                        std::abs(entry->card.multiprocessors - card.multiprocessors));
    };
    std::vector<const Entry<Values>*> found;
    for (const Entry<Values>& entry : entries) {
      if (entry.card.capability == card.capability) found.push_back(&entry);
    }
    if (found.empty()) {
      throw Error(CUDA_ERROR_NO_BINARY_FOR_GPU,
                  "the kernel was tuned on no card with the architecture of " + card.label());
    }
    std::stable_sort(found.begin(), found.end(), [&](auto a, auto b) { return rank(a) < rank(b); });
    return found;
  }
};

// Its address never changes, so a pointer to the text outlasts the next failure.
struct Message {
  char text[1024];

  void operator=(const char* reason) { std::strncpy(text, reason, sizeof text - 1); }
};

// The runtime numbers its errors as the driver does.
template <class Function>
cudaError_t status_of(Message& message, Function function) {
  try {
    function();
    return cudaSuccess;
  } catch (const Error& error) {
    message = error.what();
    return cudaError_t(error.status);
  } catch (const NoAnswer&) {
    message = "an array is too large";
    return cudaErrorInvalidValue;
  } catch (const std::bad_alloc&) {
    message = "out of host memory";
    return cudaErrorMemoryAllocation;
  }
}

}  // namespace autotune::launch
