use gimli::RunTimeEndian;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::runtime::limits;

const V1: Encoding = Encoding { version: Version::One, endian: RunTimeEndian::Little };

const FILES: [&[u8]; 3] = [b"/src/a.c", b"/src/sub/../b.h", b"c.c"];

fn finish(writer: &Writer) -> Vec<u8> {
    let mut bytes = Vec::new();
    let length = writer.write(&mut bytes).unwrap();
    assert_eq!(length, bytes.len() as u64);
    bytes
}

/// String offset 1 is `f`, 3 is `g`, and files 1 to 3 are [`FILES`].
fn writer_of(encoding: Encoding, records: &[Record]) -> Writer {
    let mut writer = Writer::new(encoding, None, b"uuid").unwrap();
    assert_eq!([b"f", b"g"].map(|name| writer.tables.add_string(name)), [1, 3]);
    assert_eq!(FILES.map(|path| writer.tables.add_file(path)), [1, 2, 3]);
    for record in records {
        let stored = writer.store(record);
        writer.push(stored);
    }
    writer
}

fn reader_of(records: &[Record]) -> Reader {
    Reader::parse(finish(&writer_of(V1, records)).into()).unwrap()
}

fn function(start: u64, size: u32) -> Record {
    Record { start, size, name: 1, ..Record::default() }
}

fn row(address: u64, file: u32, line: u32) -> LineRow {
    LineRow { address, file, line }
}

fn inline(depth: u32, range: std::ops::Range<u64>, file: u32, line: u32) -> InlineNode {
    InlineNode { depth, ranges: [range].into(), call: Call { name: 3, file, line } }
}

fn look_up(reader: &Reader, address: u64) -> Result<SourceFrames<'_>, Fault> {
    let mut frames = SourceFrames::new();
    reader.find_frames(&reader.find_record(address)?.1, address, &mut frames)?;
    Ok(frames)
}

fn encodings() -> impl Strategy<Value = Encoding> {
    let versions = prop_oneof![Just(Version::One), Just(Version::Two)];
    let endians = prop_oneof![Just(RunTimeEndian::Little), Just(RunTimeEndian::Big)];
    (versions, endians).prop_map(|(version, endian)| Encoding { version, endian })
}

/// A record at address 0, without merged functions.
fn bodies() -> impl Strategy<Value = Record> {
    let lines = prop_oneof![4 => 0..30_u32, 1 => any::<u32>()];
    let rows = vec((prop_oneof![0..20_u64, 0..2000_u64], 1..4_u32, lines), 0..20);
    let nodes = vec((0..3_u32, vec((0..40_u64, 1..200_u64), 1..3), 1..4_u32, any::<u32>()), 0..8);
    let sites = vec((any::<u64>(), 0..4_u8, vec(prop_oneof![Just(1), Just(3)], 0..4)), 0..3);
    (1..5000_u32, rows, nodes, sites).prop_map(|(size, rows, nodes, sites)| {
        let mut record = function(0, size);
        let mut address = 0;
        for (advance, file, line) in rows {
            address += advance;
            record.rows.push(row(address, file, line));
        }
        record.inlines.push(inline(0, 0..size.into(), 0, 0));
        let mut parents = vec![0];
        for (up, pieces, file, line) in nodes {
            parents.truncate(parents.len().saturating_sub(up as usize).max(1));
            let mut end = parents[parents.len() - 1];
            let ranges = pieces.into_iter().map(|(gap, length)| {
                end += gap + length;
                end - length..end
            });
            let node = InlineNode {
                ranges: ranges.collect(),
                ..inline(parents.len() as u32, 0..0, file, line)
            };
            parents.push(node.ranges[0].start);
            record.inlines.push(node);
        }
        for (return_offset, flags, patterns) in sites {
            record.call_sites.push(CallSite { return_offset, flags, patterns: patterns.into() });
        }
        record
    })
}

fn moved(mut record: Record, by: u64) -> Record {
    record.start += by;
    record.rows.iter_mut().for_each(|row| row.address += by);
    for range in record.inlines.iter_mut().flat_map(|node| &mut node.ranges) {
        *range = range.start + by..range.end + by;
    }
    record
}

/// Records whose distances call for each width of address table.
fn files() -> impl Strategy<Value = Vec<Record>> {
    let records = vec((1..100_u64, bodies(), vec(bodies(), 0..2)), 1..5);
    (prop_oneof![Just(0), Just(7), Just(20), Just(40)], records).prop_map(|(shift, records)| {
        let mut start = 0x1000;
        let place = |(gap, body, merged): (u64, Record, Vec<Record>)| {
            start += gap << shift;
            let merged = merged.into_iter().map(|member| moved(member, start)).collect();
            Record { merged, ..moved(body, start) }
        };
        records.into_iter().map(place).collect()
    })
}

/// The lines of the frames at `address`, worked out plainly from the decoded record.
fn expected_lines(record: &Record, address: u64) -> Option<Vec<u32>> {
    if record.rows.is_empty() {
        return Some(vec![0]);
    }
    let mut lines = Vec::new();
    for node in &record.inlines[1..] {
        let wanted = lines.len() as u32 + 1;
        if node.depth < wanted {
            break;
        }
        if node.depth == wanted && node.ranges.iter().any(|range| range.contains(&address)) {
            lines.push(node.call.line);
        }
    }
    lines.push(record.rows.iter().rfind(|row| row.address <= address)?.line);
    lines.reverse();
    Some(lines)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_reader_reads_what_the_writer_wrote(encoding in encodings(), records in files()) {
        let reader = Reader::parse(finish(&writer_of(encoding, &records)).into()).unwrap();
        prop_assert_eq!(reader.uuid(), b"uuid");
        prop_assert_eq!(reader.file(2), Ok(FilePath { directory: b"/src/sub/..", name: b"b.h" }));
        let read: Vec<_> = (0..reader.record_count()).map(|at| reader.record(at).unwrap().decode().unwrap()).collect();
        prop_assert_eq!(read, records);
    }

    #[test]
    fn a_look_up_in_place_equals_one_in_the_decoded_record(encoding in encodings(), body in bodies()) {
        let record = moved(body, 0x1000);
        let reader = Reader::parse(finish(&writer_of(encoding, std::slice::from_ref(&record))).into()).unwrap();
        for address in (0x1000..0x1000 + u64::from(record.size.min(400))).step_by(3) {
            let lines = look_up(&reader, address).ok().map(|frames| frames.iter().map(|frame| frame.line).collect());
            prop_assert_eq!(lines, expected_lines(&record, address));
        }
    }

    #[test]
    fn segments_hold_every_record_with_all_its_chunks(records in files(), size in 60..600_u64) {
        let summary = |record: &Record| (record.start, record.rows.len(), record.merged.len(), record.call_sites.len());
        let mut found = Vec::new();
        writer_of(V1, &records).segments(size, |segment| {
            let reader = Reader::parse(finish(segment).into())?;
            for index in 0..reader.record_count() {
                let record = reader.record(index).unwrap().decode().unwrap();
                assert_eq!(reader.string(record.name), b"f");
                found.push(summary(&record));
            }
            Ok(())
        }).unwrap();
        prop_assert_eq!(found, records.iter().map(summary).collect::<Vec<_>>());
    }

    #[test]
    fn damage_gives_errors_and_no_panic(
        encoding in encodings(),
        records in files(),
        changes in vec(any::<(prop::sample::Index, u8)>(), 0..6),
        cut in any::<Option<prop::sample::Index>>(),
    ) {
        let mut bytes = finish(&writer_of(encoding, &records));
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(bytes.len(), |at| at.index(bytes.len())));
        let Ok(reader) = Reader::parse(bytes.into()) else { return Ok(()) };
        for index in 0..reader.record_count() {
            let address = reader.address(index).wrapping_add(9);
            prop_assert!(look_up(&reader, address).map_or(true, |frames| !frames.is_empty()));
            let _ = reader.record(index).map(|record| (record.decode(), record.find_call_site(address)));
        }
    }
}

#[test]
fn a_small_file_has_the_bytes_that_the_format_prescribes() {
    let mut writer = Writer::new(V1, Some(0x1000), &[0xab]).unwrap();
    let (name, file) = (writer.tables.add_string(b"f"), writer.tables.add_file(b"/d/a"));
    let rows = vec![row(0x1010, file, 3), row(0x101c, file, 5)];
    let stored = writer.store(&Record { name, rows, ..function(0x1010, 14) });
    writer.push(stored);
    let expected: [&[u8]; 14] = [
        b"MYSG\x01\0\x01\x01",     // magic, version, address size, UUID size
        &0x1000_u64.to_le_bytes(), // base address
        &[1, 0, 0, 0, 76, 0, 0, 0, 8, 0, 0, 0], // records; offset and size of the strings
        &[0xab],                   // UUID
        &[0; 19],                  // its padding
        &[0x10, 0, 0, 0],          // address table, padded
        &[84, 0, 0, 0],            // record offsets
        &[2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], // two files; no file
        &[3, 0, 0, 0, 6, 0, 0, 0], // directory, name
        b"\0f\0/d\0a\0",           // strings
        &[14, 0, 0, 0, 1, 0, 0, 0], // size, name
        &[1, 0, 0, 0, 6, 0, 0, 0], // a line table of six bytes
        &[0, 2, 3, 0x04, 0x2a, 0], // steps 0 to 2, line 3, two rows, end
        &[0; 8],                   // the last chunk
    ];
    assert_eq!(finish(&writer), expected.concat());
}

#[test]
fn the_first_record_at_a_start_that_covers_the_address_wins() {
    let reader =
        reader_of(&[function(0x10, 4), function(0x10, 0x40), function(0x20, 2), function(0x60, 0)]);
    let found = |address| reader.find_record(address).ok().map(|(index, _)| index);
    let addresses = [0xf, 0x13, 0x14, 0x21, 0x22, u64::MAX];
    assert_eq!(addresses.map(found), [None, Some(0), Some(1), Some(2), None, Some(3)]);
}

#[test]
fn an_address_before_the_first_row_or_in_no_file_fails() {
    let rows = vec![row(2, 1, 7), row(2, 1, 0), row(4, 0, 9)];
    let reader = reader_of(&[Record { rows, ..function(0, 8) }]);
    let line = |address| look_up(&reader, address).map(|frames| frames[0].line);
    assert_eq!([1, 2, 4].map(line), [Err(Fault::NoRow(1)), Ok(0), Err(Fault::NoRow(4))]);
}

#[test]
fn inlining_past_the_limit_is_refused() {
    let inlines =
        (0..limits::INLINE_DEPTH as u32 + 2).map(|depth| inline(depth, 0..8, 1, 1)).collect();
    let reader = reader_of(&[Record { rows: vec![row(0, 1, 1)], inlines, ..function(0, 8) }]);
    assert_eq!(look_up(&reader, 0), Err(Fault::TooDeep));
    assert_eq!(reader.record(0).unwrap().decode(), Err(Fault::TooDeep));
}

#[test]
fn only_version_2_holds_a_long_build_id() {
    let error = Writer::new(V1, None, &[7; 32]).err().unwrap();
    assert!(error.to_string().contains("32 bytes"), "{error}");
    let mut writer = Writer::new(Encoding { version: Version::Two, ..V1 }, None, &[7; 32]).unwrap();
    let stored = writer.store(&function(0, 1));
    writer.push(stored);
    assert_eq!(Reader::parse(finish(&writer).into()).unwrap().uuid(), [7; 32]);
}
