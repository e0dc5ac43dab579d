//! The bound on a window's memory, at a size that a test can fill many times.

use cairn_proto::kind::Shape;
use cairn_proto::{BatchBuilder, Field, Stamp, Type};

use super::*;
use crate::stones::{Input, Output};

#[test]
fn a_crowded_window_stays_in_its_bound_and_counts_every_record() {
    const BOUND: usize = 200;
    let schema = Schema::new("in", [Field::key("k", Type::U64)]).unwrap();
    for (slide, windows, partial) in [("4s", 1, false), ("1s", 4, false), ("1s", 1, true)] {
        let keys = format!("size = '4s'\nslide = '{slide}'\nby = ['k']\nset = {{ n = 'count()' }}");
        let config: Config = toml::from_str(&keys).unwrap();
        let setup = Setup::new("out", vec![Input::new("in", vec![Shape::closed(schema.clone())])]);
        let spec = Arc::new(Spec::new(&config, &setup).unwrap());
        let timeline =
            |partial| Timeline::new(spec.clone(), &Setup { partial, ..setup.clone() }, config.wait.0, config.revise.0);
        let mut stone = Running::<Records>::new(timeline(partial));
        stone.timeline.max_load = BOUND;

        let (mut random, mut output) = (fastrand::Rng::with_seed(1), Output::default());
        let mut cx = Context::new(Now::default(), "here", &mut output);
        for _ in 0..100 {
            let mut builder = BatchBuilder::new(schema.clone());
            for _ in 0..50 {
                let host = format!("cn{}", random.u32(0..500));
                builder.row(Stamp::event(Time(random.i64(0..30_000_000_000)), &host)).push(random.u64(0..100));
            }
            stone.push(0, builder.finish(), &mut cx);
            // Late records enter each of their windows before room is made.
            assert!(stone.timeline.load <= BOUND * windows, "{keys}: {}", stone.timeline.load);
        }
        stone.finish(Time::MAX, &mut cx);
        assert_eq!(stone.timeline.load, 0);

        let count = |record: cairn_proto::Record<'_>| match record.get("partial_state") {
            Value::Array(words) => {
                let words: Vec<u64> = words.iter().filter_map(Value::as_u64).collect();
                let [Tally::Count(count)] = spec.unpack(&words).unwrap()[..] else { panic!("{record}") };
                count
            }
            _ => record.get("n").as_u64().unwrap(),
        };
        let total: u64 = output.batches.iter().flat_map(|(_, batch)| batch.records()).map(count).sum();
        assert_eq!((total, output.warnings.len()), (5000 * windows as u64, usize::from(!partial)), "{keys}");
    }
}
