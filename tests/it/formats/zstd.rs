//! A large zstd section is read in pieces, as a zlib one is.

use object::build::elf::{Builder, SectionData};

use super::*;
use crate::generated::Shape;
use crate::support::{address_list, counts};

const SHAPE: Shape = Shape { ballast: 400_000, ..Shape::SMALL };
const SIZE: usize = SHAPE.ballast * SHAPE.units as usize;

/// The program, with a frame for each part of its `.debug_info` that `cut` gives.
fn compressed(cut: impl Fn(&[u8]) -> Vec<&[u8]>) -> Sandbox {
    compressed_with(cut, |_| {})
}

fn compressed_with(
    cut: impl Fn(&[u8]) -> Vec<&[u8]>,
    change: impl Fn(&mut Builder<'_>),
) -> Sandbox {
    let plain = SHAPE.build();
    let mut file = Builder::read(&*plain).unwrap();
    change(&mut file);
    let info = file.sections.iter_mut().find(|it| &*it.name == b".debug_info").unwrap();
    let SectionData::Data(bytes) = &info.data else { unreachable!() };
    let (zstd, alignment) = (2, 1);
    let mut packed = [zstd, bytes.len() as u64, alignment].map(u64::to_le_bytes).concat();
    cut(bytes).iter().for_each(|part| packed.extend(::zstd::bulk::compress(part, 1).unwrap()));
    (info.data, info.sh_flags) = (SectionData::Data(packed.into()), object::elf::SHF_COMPRESSED);
    let (sandbox, mut bytes) = (Sandbox::new(), Vec::new());
    file.write(&mut bytes).unwrap();
    sandbox.write("app", bytes);
    sandbox
}

/// The program, with its first `count` units left out of `.debug_aranges`.
fn with_unlisted(count: usize) -> Sandbox {
    compressed_with(
        |bytes| vec![bytes],
        |file| {
            let list = file.sections.iter_mut().find(|it| &*it.name == b".debug_aranges");
            let SectionData::Data(bytes) = &mut list.unwrap().data else { unreachable!() };
            // Each unit takes 48 bytes of the list.
            bytes.to_mut().drain(..48 * count);
        },
    )
}

/// Checks the replies, and gives the bytes that were decompressed.
fn ask(sandbox: &Sandbox, units: impl Iterator<Item = u64>) -> usize {
    let addresses: Vec<_> = units.map(|unit| SHAPE.start_of(unit, 1)).collect();
    let run = sandbox.quicksym("llvm-addr2line -fips -e app").env("QUICKSYM_STATS", "1");
    let output = run.env("QUICKSYM_THREADS", "1").stdin(address_list(addresses.clone())).output();
    assert_eq!(output.stdout, addresses.iter().map(|&it| SHAPE.reply(it)).collect::<String>());
    counts(&output.stderr)["bytes_inflated"]
}

#[test]
fn it_is_decompressed_once_and_only_as_far_as_needed() {
    // As objcopy writes it, and as lld does.
    for frame_size in [usize::MAX, 1 << 20] {
        let sandbox = compressed(|bytes| bytes.chunks(frame_size).collect());
        let early = ask(&sandbox, [9, 2].into_iter());
        assert!((SIZE / 10..SIZE / 8).contains(&early), "{early}");
        let all = ask(&sandbox, (0..SHAPE.units).rev());
        assert!((SIZE..SIZE / 10 * 11).contains(&all), "{all}");
    }
}

#[test]
fn it_can_be_read_in_any_order_under_any_budget() {
    let sandbox = compressed(|bytes| vec![bytes]);
    for (threads, budget) in [("1", "1"), ("4", "1"), ("4", "1G")] {
        let run = sandbox.quicksym("llvm-addr2line -fips -e app").args(["--cache-size", budget]);
        let mut conversation = run.env("QUICKSYM_THREADS", threads).converse();
        for unit in (0..SHAPE.units).map(|turn| (99 + turn * 63) % SHAPE.units) {
            let address = SHAPE.start_of(unit, 1);
            let reply = conversation.ask(&address_list([address]), 2);
            assert_eq!(reply.join("\n") + "\n", SHAPE.reply(address));
        }
    }
}

#[test]
fn the_search_for_units_that_are_not_listed_is_no_second_pass() {
    for unlisted in [1, SHAPE.units as usize] {
        let sandbox = with_unlisted(unlisted);
        let inflated = ask(&sandbox, [0, 20, 45, 70, 99].into_iter());
        assert!((SIZE..SIZE / 10 * 11).contains(&inflated), "{inflated}");
    }
}

#[test]
fn without_a_list_of_units_a_second_core_parses_them_during_the_search() {
    let sandbox = with_unlisted(SHAPE.units as usize);
    let mut addresses: Vec<_> = SHAPE.code().step_by(4).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut addresses);
    for budget in ["1G", "1"] {
        let tool = || {
            let run =
                sandbox.quicksym("llvm-addr2line -fips -e app").args(["--cache-size", budget]);
            run.env("QUICKSYM_THREADS", "2").env("QUICKSYM_STATS", "1")
        };
        let batch = tool().stdin(address_list(addresses.clone())).output();
        assert!(batch.stdout == addresses.iter().map(|&it| SHAPE.reply(it)).collect::<String>());
        let lock_step = tool().stderr_after(|conversation| {
            for &address in &addresses[..300] {
                let reply = conversation.ask(&address_list([address]), 2);
                assert_eq!(reply.join("\n") + "\n", SHAPE.reply(address));
            }
        });
        for counts in [counts(&batch.stderr), counts(&lock_step)] {
            assert_eq!(counts["units_parsed"], 100);
            assert!((SIZE..SIZE / 10 * 11).contains(&counts["bytes_inflated"]), "{counts:?}");
        }
    }
}

#[test]
fn a_later_frame_may_need_a_larger_window_than_the_first() {
    ask(&compressed(|bytes| vec![&bytes[..100], &bytes[100..]]), [99, 0, 50].into_iter());
}
