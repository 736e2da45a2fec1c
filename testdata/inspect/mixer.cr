module Demo
  class Mixer(T)
    @[NoInline]
    def mix(value : T) : T # @mix
      value &* 31 &+ 7
    end
  end
end

puts Demo::Mixer(UInt32).new.mix(ARGV.size.to_u32)
