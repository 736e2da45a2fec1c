//! Guards speed with counts of the expensive steps, which unlike timings repeat exactly. Reads and
//! writes are counted in `streaming`, and allocations beside the session's code.

use std::collections::HashMap;

use crate::generated::Shape;
use crate::support::{Run, Sandbox, address_list, counts};

/// Its `.debug_info` is too large to be kept whole.
const COMPRESSED: Shape = Shape { ballast: 200_000, is_compressed: true, ..Shape::SMALL };
const COMPRESSED_SIZE: usize = COMPRESSED.ballast * COMPRESSED.units as usize;

struct Program {
    shape: Shape,
    sandbox: Sandbox,
}

impl Program {
    fn new(shape: Shape) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("app", shape.build());
        Self { shape, sandbox }
    }

    fn tool(&self) -> Run {
        self.sandbox.quicksym("llvm-addr2line -fips -e app")
    }

    /// Checks the replies, and gives the counts.
    fn count(&self, tool: Run, addresses: &[u64]) -> HashMap<String, usize> {
        let list = address_list(addresses.iter().copied());
        let output = tool.env("QUICKSYM_STATS", "1").stdin(list).output();
        let expected: String = addresses.iter().map(|&address| self.shape.reply(address)).collect();
        assert!(output.stdout == expected, "{:.300}{}", output.stdout, output.stderr);
        counts(&output.stderr)
    }

    /// One address in each row, in no order.
    fn everywhere(&self) -> Vec<u64> {
        let mut addresses: Vec<_> = self.shape.code().step_by(4).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut addresses);
        addresses
    }
}

#[test]
fn the_first_answer_costs_one_unit_and_no_table() {
    let program = Program::new(Shape::SMALL);
    let counts = program.count(program.tool(), &[program.shape.start_of(70, 3)]);
    assert_eq!(counts["units_parsed"], 1);
    assert_eq!((counts["roots_read"], counts["symbols_sorted"]), (0, 0));
}

#[test]
fn a_stack_trace_costs_only_its_own_units() {
    let program = Program::new(Shape::SMALL);
    let stack: Vec<_> = (0..16).map(|frame| program.shape.start_of(frame / 2 * 9, 1)).collect();
    let counts = program.count(program.tool(), &stack);
    assert_eq!((counts["units_parsed"], counts["symbols_sorted"]), (8, 0));
}

#[test]
fn a_client_that_asks_about_few_large_units_has_at_most_as_many_read_ahead() {
    let shape = Shape { units: 40, ballast: 1 << 20, ..Shape::SMALL };
    let program = Program::new(shape);
    let tool = program.tool().env("QUICKSYM_STATS", "1").env("QUICKSYM_THREADS", "4");
    let stats = tool.stderr_after(|conversation| {
        for address in (28..40).chain(28..40).map(|unit| shape.start_of(unit, 0)) {
            let reply = conversation.ask(&address_list([address]), 2);
            assert_eq!(reply.join("\n") + "\n", shape.reply(address));
        }
    });
    assert!((12..=25).contains(&counts(&stats)["units_parsed"]), "{stats}");
}

#[test]
fn a_batch_parses_each_unit_once() {
    let program = Program::new(Shape::SMALL);
    let counts = program.count(program.tool(), &program.everywhere());
    assert_eq!((counts["units_parsed"], counts["modules_opened"]), (100, 1));
}

#[test]
fn an_index_spares_all_reading_of_dwarf() {
    let program = Program::new(Shape { is_compressed: true, ..Shape::SMALL });
    program.sandbox.quicksym("index app").succeeds();
    let counts = program.count(program.tool(), &program.everywhere());
    for name in ["units_parsed", "roots_read", "bytes_inflated", "symbols_sorted"] {
        assert_eq!(counts[name], 0, "{name}");
    }
}

#[test]
fn a_large_section_is_inflated_once_and_only_as_far_as_needed() {
    let program = Program::new(COMPRESSED);
    let on_one_core = || program.tool().env("QUICKSYM_THREADS", "1");
    let early = program.count(on_one_core(), &[COMPRESSED.start_of(9, 0)])["bytes_inflated"];
    assert!((COMPRESSED_SIZE / 10..COMPRESSED_SIZE / 8).contains(&early), "{early}");
    let all = program.count(on_one_core(), &program.everywhere())["bytes_inflated"];
    assert!((COMPRESSED_SIZE..COMPRESSED_SIZE / 10 * 11).contains(&all), "{all}");
}

#[test]
fn a_section_that_is_kept_is_inflated_once_and_only_as_far_as_needed() {
    let shape = Shape { ballast: COMPRESSED.ballast / 5, ..COMPRESSED };
    let (program, size) = (Program::new(shape), COMPRESSED_SIZE / 5);
    // On an open pipe, more may be asked.
    let stats = program.tool().env("QUICKSYM_STATS", "1").stderr_after(|conversation| {
        for address in [9, 2].map(|unit| shape.start_of(unit, 0)) {
            assert_eq!(
                conversation.ask(&address_list([address]), 2).join("\n") + "\n",
                shape.reply(address)
            );
        }
    });
    let early = counts(&stats)["bytes_inflated"];
    assert!((size / 10..size / 5).contains(&early), "{early}");
    let all = program.count(program.tool(), &program.everywhere().repeat(17))["bytes_inflated"];
    assert!((size..size / 10 * 11).contains(&all), "{all}");
}

#[test]
fn a_large_section_can_be_read_in_any_order_under_any_budget() {
    let program = Program::new(COMPRESSED);
    for (threads, budget) in [("1", "1"), ("4", "1"), ("4", "1G")] {
        let tool =
            || program.tool().env("QUICKSYM_THREADS", threads).args(["--cache-size", budget]);
        program.count(tool(), &program.everywhere());
        let mut conversation = tool().converse();
        for address in program.everywhere().into_iter().take(150) {
            let reply = conversation.ask(&address_list([address]), 2);
            assert_eq!(reply.join("\n") + "\n", COMPRESSED.reply(address));
        }
    }
}

#[test]
fn several_batches_parse_each_unit_once() {
    let program = Program::new(Shape::SMALL);
    let counts = program.count(program.tool(), &program.everywhere().repeat(17));
    assert_eq!(counts["units_parsed"], 100);
}

#[test]
fn the_last_batch_inflates_no_further_than_its_last_unit() {
    let shape = Shape { ballast: COMPRESSED.ballast / 5, ..COMPRESSED };
    let program = Program::new(shape);
    let stack = [60, 3, 31].map(|unit| shape.start_of(unit, 0));
    let inflated = program.count(program.tool(), &stack)["bytes_inflated"];
    assert!((61 * shape.ballast..66 * shape.ballast).contains(&inflated), "{inflated}");
}
