module Demo
  class Mixer(T)
    @[NoInline]
    def mix(value : T) : T
      value &* 31 &+ 7 # @mix
    end
  end
end

puts Demo::Mixer(UInt32).new.mix(ARGV.size.to_u32)
