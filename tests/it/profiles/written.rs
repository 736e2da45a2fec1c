//! Writes the profiles that no tool can be made to record at will.

use prost::encoding;

pub const KERNEL_MARKER: u64 = -128_i64 as u64;
pub const USER_MARKER: u64 = -512_i64 as u64;

const IN_KERNEL: u16 = 1;
const IN_PROGRAM: u16 = 2;

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(first: i32, second: i32) -> u64 {
    u64::from(first as u32) | u64::from(second as u32) << 32
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(text.len() / 8 * 8 + 8, 0);
    bytes
}

/// What `perf record -e cpu-clock -k mono -g -o -` writes. Each record is one tick after the last.
pub struct PerfPipe {
    pub bytes: Vec<u8>,
    pub time: u64,
}

impl PerfPipe {
    pub fn new() -> Self {
        Self::with_registers(0)
    }

    /// With a `mask` of registers it is `--call-graph dwarf`, for [`Self::stack_copy`].
    pub fn with_registers(mask: u64) -> Self {
        let registers_and_stack = if mask == 0 { 0 } else { 0b11 << 12 };
        let (software, size, cpu_clock, period) = (1, 96, 0, 1);
        let thread_time_and_chain = 0b10_0111;
        let (ids_in_all_records, own_clock, monotonic) = (1 << 18, 1 << 25, 1);
        let flags = ids_in_all_records | own_clock;
        let mut event = [0; 12];
        event[..6].copy_from_slice(&[
            pair(software, size),
            cpu_clock,
            period,
            thread_time_and_chain | registers_and_stack,
            0,
            flags,
        ]);
        event[10..].copy_from_slice(&[mask, pair(0, monotonic)]);
        let mut pipe = Self { bytes: [&b"PERFILE2"[..], &words(&[16])].concat(), time: 0 };
        pipe.record(64, 0, &words(&event));
        pipe
    }

    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) {
        let size = 8 + body.len() as u16;
        self.bytes.extend(
            [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes(), body].concat(),
        );
    }

    fn side_record(&mut self, kind: u32, misc: u16, process: i32, body: &[&[u8]]) {
        self.time += 1;
        self.record(
            kind,
            misc,
            &[body.concat(), words(&[pair(process, process), self.time])].concat(),
        );
    }

    /// The process -1 is the kernel.
    pub fn map(&mut self, process: i32, place: [u64; 3], path: &str, build_id: &[u8]) {
        let mut identity = [0; 24];
        identity[0] = build_id.len() as u8;
        identity[4..4 + build_id.len()].copy_from_slice(build_id);
        let has_build_id = 1 << 14;
        self.map_identified(process, place, path, has_build_id, &identity);
    }

    /// `identity` is a build ID or else a device and an inode, as `flags` says.
    pub fn map_identified(
        &mut self,
        process: i32,
        [start, size, offset]: [u64; 3],
        path: &str,
        flags: u16,
        identity: &[u8],
    ) {
        let readable_code = 5;
        let misc = flags | if process == -1 { IN_KERNEL } else { IN_PROGRAM };
        let place = words(&[pair(process, process), start, size, offset]);
        self.side_record(
            10,
            misc,
            process,
            &[&place, identity, &words(&[readable_code]), &padded(path)],
        );
    }

    pub fn name(&mut self, process: i32, thread: i32, name: &str, is_exec: bool) {
        let ids = words(&[pair(process, thread)]);
        self.side_record(3, u16::from(is_exec) << 13, process, &[&ids, &padded(name)]);
    }

    pub fn load_bpf(&mut self, start: u64, size: i32, name: &str) {
        self.side_record(17, 0, 0, &[&words(&[start, pair(size, 1)]), &padded(name)]);
    }

    /// `chain` starts with a marker.
    pub fn sample(&mut self, process: i32, thread: i32, chain: &[u64]) {
        self.time += 1;
        let misc = if chain[0] == KERNEL_MARKER { IN_KERNEL } else { IN_PROGRAM };
        let fields = [chain[1], pair(process, thread), self.time, chain.len() as u64];
        self.record(9, misc, &words(&[&fields, chain].concat()));
    }

    /// A sample with an empty chain, in a 64-bit program.
    pub fn stack_copy(&mut self, process: i32, pc: u64, registers: &[u8], stack: &[u8]) {
        self.time += 1;
        let (no_chain, has_64_bits) = (0, 2);
        let fields = words(&[pc, pair(process, process), self.time, no_chain, has_64_bits]);
        let size = words(&[stack.len() as u64]);
        self.record(9, IN_PROGRAM, &[&fields, registers, &size, stack, &size].concat());
    }
}

/// A message of a protocol buffer, built field by field.
#[derive(Clone, Default)]
pub struct Proto(pub Vec<u8>);

impl Proto {
    /// With these numbers in the fields from 1 on.
    pub fn of(numbers: &[u64]) -> Self {
        (1..).zip(numbers).fold(Self::default(), |message, (field, &it)| message.number(field, it))
    }

    pub fn number(mut self, field: u32, number: u64) -> Self {
        encoding::uint64::encode(field, &number, &mut self.0);
        self
    }

    pub fn bytes(mut self, field: u32, bytes: impl AsRef<[u8]>) -> Self {
        encoding::bytes::encode(field, &bytes.as_ref().to_vec(), &mut self.0);
        self
    }

    pub fn strings(self, strings: &[&str]) -> Self {
        strings.iter().fold(self, |profile, text| profile.bytes(6, text))
    }

    /// Each occurrence of a field that holds a message or a string.
    pub fn all(&self, wanted: u32) -> Vec<Self> {
        let (mut rest, mut found) = (&self.0[..], Vec::new());
        while !rest.is_empty() {
            let (field, kind) = encoding::decode_key(&mut rest).unwrap();
            let number = encoding::decode_varint(&mut rest).unwrap();
            if kind == encoding::WireType::LengthDelimited {
                let bytes = rest.split_off(..number as usize).unwrap();
                found.extend((field == wanted).then(|| Self(bytes.to_vec())));
            } else if field == wanted {
                found.push(Self(number.to_le_bytes().to_vec()));
            }
        }
        found
    }

    /// The numbers of a repeated field.
    pub fn packed(&self, field: u32) -> Vec<u64> {
        let bytes = self.all(field).pop().unwrap_or_default();
        let mut rest = &bytes.0[..];
        std::iter::from_fn(|| encoding::decode_varint(&mut rest).ok()).collect()
    }

    /// The number in a field; 0 if it is left out.
    pub fn get(&self, field: u32) -> u64 {
        self.all(field).first().map_or(0, |it| u64::from_le_bytes(it.0[..].try_into().unwrap()))
    }
}

impl AsRef<[u8]> for Proto {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn build_id_of(path: impl AsRef<std::path::Path>) -> Vec<u8> {
    let bytes = std::fs::read(path).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    object::Object::build_id(&file).unwrap().unwrap().to_vec()
}
