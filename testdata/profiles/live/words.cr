# Counts and sorts made-up words.
def count(seed : UInt32)
  counts = Hash(String, Int32).new(0)
  40_000.times do
    seed = seed &* 1_664_525 &+ 1_013_904_223
    counts["word #{seed % 20_000}"] += 1
  end
  counts.values
end

10.times { |round| count(round.to_u32).sort! }
