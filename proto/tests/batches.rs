//! Batches keep their values through copies and through the codec.

use cairn_proto::codec::{self, CodecError, Decoder, Encoder};
use cairn_proto::{Batch, BatchBuilder, Field, Scalar, Schema, SchemaError, Stamp, Time, Type, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;

const TYPES: [Type; 7] =
    [Type::Bool, Type::I64, Type::U64, Type::F64, Type::Str, Type::Array(Scalar::F64), Type::Array(Scalar::Str)];

type Row = (i64, String, Vec<Value<'static>>);

fn value(ty: Type) -> BoxedStrategy<Value<'static>> {
    let present = match ty {
        Type::Bool => any::<bool>().prop_map(Value::from).boxed(),
        Type::I64 => prop_oneof![any::<i64>(), -2i64..2].prop_map(Value::from).boxed(),
        Type::U64 => prop_oneof![any::<u64>(), 0u64..2].prop_map(Value::from).boxed(),
        Type::F64 => (-1e300..1e300).prop_map(Value::from).boxed(),
        Type::Str => "[aé\n\"]{0,3}".prop_map(Value::from).boxed(),
        Type::Array(item) => vec(value(item.into()), 0..4).prop_map(Value::Array).boxed(),
    };
    prop_oneof![1 => Just(Value::Null), 6 => present].boxed()
}

fn rows() -> impl Strategy<Value = Vec<Row>> {
    let row = || (0i64..4, "[ab]", TYPES.map(value).to_vec());
    prop_oneof![3 => vec(row(), 0..3), 1 => vec(row(), 60..70)]
}

fn build(rows: &[Row]) -> Batch {
    let fields = TYPES.iter().enumerate().map(|(at, &ty)| Field::gauge(format!("f{at}"), ty));
    let mut builder = BatchBuilder::new(Schema::new("all", fields).unwrap());
    for (time, host, values) in rows {
        let mut row = builder.row(Stamp::event(Time(*time), host));
        values.iter().for_each(|value| _ = row.push(value.clone()));
    }
    builder.finish()
}

fn read(batch: &Batch) -> Vec<Row> {
    batch.records().map(|r| (r.time().0, r.host().into(), r.fields().map(|(_, v)| v.into_owned()).collect())).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_stream_of_batches_decodes_to_the_same_records(stream in vec((rows(), 1..3), 1..6)) {
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        for (rows, repeats) in stream {
            for _ in 0..repeats {
                let decoded = decoder.decode(vec![encoder.encode(&build(&rows))]).unwrap();
                prop_assert_eq!(&read(&decoded[0]), &rows);
            }
        }
    }

    #[test]
    fn cutting_and_joining_keeps_every_record(first in rows(), second in rows(), bytes in 1usize..4000) {
        let joined = Batch::concat(&[build(&first), build(&second)]);
        let pieces = joined.pieces(bytes);
        prop_assert!(pieces.iter().all(|piece| piece.bytes() <= bytes || piece.len() <= 1));
        prop_assert_eq!(pieces.iter().flat_map(read).collect::<Vec<_>>(), [first, second].concat());
    }

    #[test]
    fn damaged_bytes_give_an_error_or_a_batch_that_reads(rows in rows(), flips in vec((any::<usize>(), 1u8..), 1..4)) {
        let mut messages = codec::pack([&build(&rows)]);
        let mut bytes = messages[0].columns.to_vec();
        let length = bytes.len();
        flips.iter().for_each(|(at, bits)| bytes[at % length] ^= bits);
        messages[0].columns = bytes.into();
        if let Ok(batches) = codec::unpack(messages) {
            prop_assert_eq!(read(&Batch::concat(&batches)).len(), rows.len());
        }
    }
}

fn counters(host: &str, round: u64) -> Batch {
    let mut builder = BatchBuilder::new(Schema::new("c", (0..300).map(|n| Field::counter(format!("c{n}")))).unwrap());
    let mut row = builder.row(Stamp::event(Time(round as i64 * 1_000_000_000), host));
    (0..300u64).for_each(|n| _ = row.push(n * 1_000_000_007 + round * (n % 3) * 20));
    builder.finish()
}

#[test]
fn slow_counters_take_about_a_byte_each_even_when_hosts_interleave() {
    let mut encoder = Encoder::default();
    let sent = [("a", 0), ("b", 900), ("a", 1), ("b", 901)].map(|(host, round)| encoder.encode(&counters(host, round)));
    assert_eq!(sent.each_ref().map(|m| m.new_schema.is_some()), [true, false, false, false]);
    assert!(sent[2].encoded_len() < 300 && sent[3].encoded_len() < 300);
}

#[test]
fn the_tables_start_again_when_they_are_full() {
    let schema = Schema::new("s", []).unwrap();
    let (mut encoder, mut decoder, mut resets) = (Encoder::default(), Decoder::default(), 0);
    for host in 0..20_000 {
        let mut builder = BatchBuilder::new(schema.clone());
        builder.row(Stamp::event(Time(0), &host.to_string()));
        let message = encoder.encode(&builder.finish());
        resets += u32::from(message.reset);
        assert_eq!(decoder.decode(vec![message]).unwrap()[0].record(0).host(), host.to_string());
    }
    assert_eq!(resets, 1);
}

#[test]
fn a_few_bytes_cannot_claim_much_memory() {
    let mut huge = codec::pack([&counters("a", 0)]);
    huge[0].rows = u32::MAX;
    assert_eq!(codec::unpack(huge), Err(CodecError::Oversized));

    let big = Batch::concat(&vec![counters("a", 0); 3000]);
    assert_eq!(codec::unpack(codec::pack([&big; 12])), Err(CodecError::Oversized));
}

#[test]
fn rows_that_were_not_taken_leave_no_text_behind() {
    let row =
        |text: &str| (0, "a".into(), vec![Value::Null, Value::Null, Value::Null, Value::Null, text.to_owned().into()]);
    let sent = codec::pack([&build(&[row("secret"), row("public")]).take(&[1])]);
    let text = String::from_utf8_lossy(&sent[0].columns);
    assert!(text.contains("public") && !text.contains("secret"));
}

#[test]
fn a_value_that_does_not_fit_its_field_is_null() {
    let values = vec![1.into(), u64::MAX.into(), (-1).into(), f64::NAN.into(), 1.into(), 1.into(), "a".into()];
    assert_eq!(read(&build(&[(0, "a".into(), values)]))[0].2, vec![Value::Null; 7]);
}

#[test]
fn a_schema_is_known_by_its_content_and_refuses_clashing_names() {
    let schema = |unit| Schema::new("s", [Field::counter("n").unit(unit)]).unwrap();
    assert_eq!(schema("bytes").id(), schema("bytes").renamed("t").renamed("s").id());
    assert_ne!(schema("bytes").id(), schema("ms").id());
    assert_eq!(Schema::new("s", [Field::counter("n"), Field::counter("n")]), Err(SchemaError::Duplicate("n".into())));
    assert_eq!(Schema::new("s", [Field::counter("host")]), Err(SchemaError::Reserved("host".into())));
}
