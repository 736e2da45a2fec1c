functions:
  - name: main
    callsites:
      - return_offset: 0x10
        match_regex: ["^mid_.$", "leaf"]
        flags: [InternalCall, ExternalCall]
      - return_offset: 4
        match_regex: []
        flags:
          - InternalCall
  - name: plain
