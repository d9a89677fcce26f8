// The order of eviction, which no answer shows: a wrong one only costs reuse.
#include "coordinator/scheduler/page_tree.h"

#include <gtest/gtest.h>

#include <vector>

#include "engine/ops/capacity.h"

namespace shoal {
namespace {

uint32_t add_held_page(PageTree& tree, uint32_t parent, Token token) {
  const uint32_t page = tree.take();
  tree.link(page, /*tenant=*/0, parent);
  tree.append(page, std::vector<Token>(kPageTokens, token));
  return page;
}

TEST(PageTree, EvictsALeafWithNoSnapshotBeforeOneThatHasBeenIdleForLonger) {
  PageTree tree(2);
  const uint32_t elder = add_held_page(tree, kNoPage, 1);
  const uint32_t younger = add_held_page(tree, kNoPage, 2);
  tree.let_go(elder, /*now=*/1);
  tree.let_go(younger, /*now=*/2);
  tree.set_has_snapshot(elder, true);
  EXPECT_EQ(tree.take(), younger);
  EXPECT_EQ(tree.take(), elder);
}

TEST(PageTree, KeepsAPageWithNoSnapshotForTheSakeOfItsChild) {
  PageTree tree(3);
  const uint32_t parent = add_held_page(tree, kNoPage, 1);
  const uint32_t child = add_held_page(tree, parent, 2);
  const uint32_t other = add_held_page(tree, kNoPage, 3);
  tree.set_has_snapshot(child, true);
  tree.set_has_snapshot(other, true);
  tree.let_go(other, /*now=*/1);
  tree.let_go(child, /*now=*/2);
  tree.let_go(parent, /*now=*/2);
  EXPECT_EQ(tree.take(), other);
  EXPECT_EQ(tree.take(), child);
  EXPECT_EQ(tree.take(), parent);
}

}  // namespace
}  // namespace shoal
