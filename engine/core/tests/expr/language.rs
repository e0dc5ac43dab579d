//! What expressions mean, and what is said of wrong ones.

use std::time::Duration;

use cairn_core::expr::{Condition, Expr, PerSchema};
use cairn_proto::kind::{Problem, Shape};
use cairn_proto::{Batch, BatchBuilder, Field, Scalar, Schema, Stamp, Type, Value};

use crate::{batch, schema};

const MANUAL: &str = include_str!("../../../../docs/expressions.md");

/// The record of the manual.
fn sample() -> Batch {
    let mut builder = BatchBuilder::new(schema([
        Field::counter("busy"),
        Field::counter("total"),
        Field::key("device", Type::Str),
        Field::gauge("fan", Type::U64),
        Field::gauge("temps", Type::Array(Scalar::U64)),
        Field::counter("rx bytes"),
    ]));
    let stamp = Stamp::event("2026-01-31T12:00:00.25Z".parse().unwrap(), "gpu07");
    let mut row = builder.row(Stamp { interval: Some(Duration::from_millis(500)), ..stamp });
    row.push(30).push(120).push("mlx5_0").push(Value::Null).push(vec![Some(61), Some(85), None, Some(70)]).push(4096);
    builder.finish()
}

fn closed() -> Shape {
    Shape::closed(sample().schema().clone())
}

fn eval_on(text: &str, batch: &Batch) -> String {
    let mut program = Expr::parse(text).unwrap_or_else(|problem| panic!("{text}: {problem}")).bind(batch.schema());
    program.eval(batch).value(0).to_string()
}

fn eval(text: &str) -> String {
    eval_on(text, &sample())
}

/// The text that a problem points at, and what it says.
fn shown(text: &str, problem: &Problem) -> String {
    format!("{} | {problem}", &text[problem.span.clone().unwrap()])
}

#[test]
fn the_manuals_examples_give_what_it_says() {
    assert!(MANUAL.contains(&sample().record(0).to_string()));
    let examples: Vec<_> = MANUAL.lines().filter_map(|line| line.split_once(" → ")).collect();
    assert!(examples.len() > 80);
    for (text, result) in examples {
        assert_eq!(eval(text), result, "{text}");
        let expr = Expr::parse(text).unwrap();
        assert_eq!(expr.check([&closed()]), Ok(Some(expr.bind(sample().schema()).ty())), "{text}");
    }
}

#[test]
fn operators_bind_as_usual_in_every_spelling() {
    for (text, result) in [
        ("1 + 2 * 3 - 4 - 1", "2"),
        ("2 ** 3 ^ 2", "512.0"),
        ("2 ^ -1 * 4", "2.0"),
        ("8 / 4 / 2", "1.0"),
        ("true or false and false", "true"),
        ("not busy = 30 || total <> 120", "false"),
        ("!(busy > 99) && TRUE AND NOT false", "true"),
        ("busy + fan is not null", "false"),
        ("-temps[0]", "-61"),
        ("1e-3*2 + .5 + 0xe-1", "13.502"),
        (r#"'it\'s' + "\t\\""#, r#""it's\t\\""#),
    ] {
        assert_eq!(eval(text), result, "{text}");
    }
}

#[test]
fn edges_give_the_exact_value_or_null() {
    for (text, result) in [
        ("-9223372036854775808", "-9223372036854775808"),
        ("abs(-9223372036854775808)", "9223372036854775808"),
        ("div(-9223372036854775808, -1)", "null"),
        ("18446744073709551615 < 18446744073709551616.0", "true"),
        ("uint(18446744073709551616.0)", "null"),
        ("uint('18446744073709551615')", "18446744073709551615"),
        ("float('inf')", "null"),
        ("busy > -1 and busy < 30.5 and busy in [30.0, -1]", "true"),
        ("coalesce(18446744073709551615, -1)", "null"),
        ("coalesce(18446744073709551615, -1, -2)", "null"),
        ("busy % 0", "null"),
        ("round(-0.2)", "0.0"),
        ("round(1234, -2)", "1200.0"),
        ("round(1e300, 300)", "1e+300"),
        ("bit(busy, 64)", "null"),
        ("temps[4]", "null"),
        ("temps[-5]", "null"),
        ("sum([fan, fan])", "null"),
        ("substr('héllo', 1, 99)", r#""éllo""#),
        ("substr('abc', -9, 2)", r#""ab""#),
        ("replace('abc', '', '-')", r#""abc""#),
        ("upper(split(device, '_')) + '!'", r#"["MLX5!","0!"]"#),
        ("extract(host, 'cn')", "null"),
        ("host in [device, host]", "true"),
    ] {
        assert_eq!(eval(text), result, "{text}");
    }
}

#[test]
fn an_event_has_no_interval_and_a_field_of_that_name_wins() {
    assert_eq!(eval_on("interval", &batch(&schema([]), [vec![]])), "null");
    assert_eq!(eval_on("interval", &batch(&schema([Field::counter("interval")]), [vec![7.into()]])), "7");
}

#[test]
fn a_syntax_error_points_at_its_cause() {
    for (text, start) in [
        ("", " | expected a value, but the expression ends"),
        ("busy +", "+ | expected a value, but"),
        ("busy total", "total | expected an operator"),
        ("(busy", "busy | expected `)`"),
        ("mem > 10GB", "10GB | `10GB` is not a number"),
        ("99999999999999999999", "99999999999999999999 | `99999999999999999999` does not fit"),
        ("host == 'cn1", "'cn1 | this ' is never closed"),
        ("a & b", "& | unexpected `&`; write `and`"),
        ("a \x1b", "\x1b | unexpected `\\u{1b}`"),
        ("1 < a < 3", "< | comparisons do not chain"),
        ("a != null", "a != null | a comparison with null is never true"),
        ("in > 3", "in | expected a value, found `in`; a field with the name of a keyword"),
        ("sqr(2)", "sqr | unknown function `sqr`; did you mean `sqrt`?"),
        ("if(a, 1)", "if(a, 1) | `if` cannot take 2 arguments; write `if(condition, a, b)`"),
        ("a =~ '('", "'(' | bad regular expression: unclosed group"),
        ("a =~ b", "b | a regular expression must be written out"),
        ("a =~ '(a{999}){999}'", "'(a{999}){999}' | bad regular expression: Compiled regex exceeds"),
        ("time > 'noon'", "'noon' | `noon` is not a time"),
    ] {
        let said = shown(text, &Expr::parse(text).unwrap_err());
        assert!(said.starts_with(start), "{said}");
    }
}

#[test]
fn nesting_and_length_are_bounded_but_a_long_chain_is_fine() {
    for (open, close) in [("(", ")"), ("abs(", ")"), ("-", ""), ("1 ^ ", ""), ("[0][", "]")] {
        let nested = |depth| Expr::parse(&format!("{}1{}", open.repeat(depth), close.repeat(depth)));
        assert!(nested(98).is_ok());
        assert!(nested(5000).unwrap_err().message.contains("nests more than 100"));
    }
    assert_eq!(eval(&vec!["busy"; 9000].join(" + ")), "270000");
    assert!(Expr::parse(&vec!["busy"; 10_000].join(" + ")).unwrap_err().message.contains("the limit is 65536"));
    assert!(Expr::parse(&vec!["a =~ 'x'"; 65].join(" or ")).unwrap_err().message.contains("more than 64"));
}

#[test]
fn a_string_cannot_grow_without_bound() {
    let grown = |times| (0..times).fold("'a'".to_owned(), |text, _| format!("replace({text}, 'a', 'aaaaaaaaaa')"));
    assert_eq!(eval(&format!("len({})", grown(4))), "10000");
    assert_eq!(eval(&format!("len({})", grown(40))), "null");
}

#[test]
fn a_check_reports_every_mistake_once() {
    let text = "bsy / total > 'x' or (device * 2) + 1 > 0 or temps[0.5] > totl";
    let problems = Expr::parse(text).unwrap().check_condition([&closed()]).unwrap_err();
    let said: Vec<_> = problems.iter().map(|problem| shown(text, problem)).collect();
    let starts = [
        "bsy | unknown field `bsy`; did you mean `busy`?",
        "bsy / total > 'x' | `>` cannot take f64 and string",
        "(device * 2) | `*` cannot take string and u64",
        "temps[0.5] | `[]` cannot take u64[] and f64",
        "totl | unknown field `totl`; did you mean `total`?",
    ];
    assert!(said.len() == starts.len() && said.iter().zip(starts).all(|(s, start)| s.starts_with(start)), "{said:#?}");
}

#[test]
fn a_check_knows_what_it_can_of_open_and_mixed_streams() {
    let (open, other) = (Shape::open(schema([])), Shape::closed(schema([Field::gauge("busy", Type::F64)])));
    let check = |text, shapes: &[&Shape]| Expr::parse(text).unwrap().check(shapes.iter().copied());
    assert_eq!(check("x + 1", &[&open]), Ok(None));
    assert_eq!(check("len(x)", &[&open]), Ok(Some(Type::U64)));
    assert_eq!(check("total", &[&other, &closed()]), Ok(Some(Type::U64)));
    assert_eq!(check("busy", &[&other, &closed()]), Ok(None));
    assert_eq!(check("if(total > 1, null, device)", &[&closed()]), Ok(Some(Type::Str)));
    let is_condition = |text| Expr::parse(text).unwrap().check_condition([&open, &closed()]).is_ok();
    assert_eq!(["x", "x > 1", "x + 1", "busy", "temps > 1"].map(is_condition), [true, true, false, false, false]);
}

#[test]
fn a_missing_field_or_a_clash_is_null_and_a_flaw() {
    for (text, result, flaw) in [
        ("coalesce(gone, lost[0], device)", r#""mlx5_0""#, "no field `gone`"),
        ("gone > 1 or busy > 1", "true", "no field `gone`"),
        ("busy * 2 + gone", "null", "no field `gone`"),
        ("coalesce(device * 2, 5)", "5", "`*` cannot take string and u64"),
    ] {
        assert_eq!(eval(text), result, "{text}");
        assert!(Expr::parse(text).unwrap().bind(sample().schema()).flaws()[0].contains(flaw), "{text}");
    }
}

#[test]
fn a_condition_that_gives_no_bool_chooses_nothing_and_says_so_once() {
    let mut condition = Condition::new(Expr::parse("busy").unwrap());
    assert!(condition.select(&sample()).is_empty());
    assert_eq!(condition.take_flaws(), ["`busy` gives u64 for records of `in`, so it is never true"]);
    assert!(condition.keep(sample()).is_empty());
    assert!(condition.take_flaws().is_empty());
}

#[test]
fn a_call_gives_its_arguments_with_their_places() {
    let text = "histogram(a / (b + a), [1, 10, -100])";
    let (name, arguments) = Expr::parse_call(text).unwrap();
    assert_eq!((&*name, arguments[0].text(), arguments[0].fields()), ("histogram", "a / (b + a)", vec!["a", "b"]));
    assert_eq!((arguments[0].constant(), arguments[0].as_field()), (None, None));
    assert_eq!(arguments[1].constant(), Some(vec![1, 10, -100].into()));
    assert_eq!(arguments[0].check([&closed()]).unwrap_err()[1].span, Some(15..16));
    assert!(Expr::parse_call("count()").unwrap().1.is_empty());
    assert_eq!(Expr::parse_call("last(`a b`)").unwrap().1[0].as_field(), Some("a b"));
    assert_eq!(Expr::parse_call("mean(x) * 2").unwrap_err().span, Some(8..9));
    assert!(Expr::parse_call("x").is_err());
}

#[test]
fn the_cache_binds_once_and_is_bounded() {
    let schemas: Vec<Schema> = (0..1500).map(|n| schema([Field::counter(n.to_string())])).collect();
    let mut cache = PerSchema::default();
    let mut bindings_made = |schemas: &[Schema]| {
        let mut made = 0;
        for schema in schemas {
            let make = |schema: &Schema| {
                made += 1;
                schema.id()
            };
            assert_eq!(*cache.get(schema, make), schema.id());
        }
        made
    };
    assert_eq!([bindings_made(&schemas[..1000]), bindings_made(&schemas[..1000])], [1000, 0]);
    bindings_made(&schemas);
    assert!(bindings_made(&schemas) >= 1500 - 1024);
}

#[test]
fn no_text_panics_and_what_passes_the_check_has_no_flaw() {
    let examples: Vec<&str> = MANUAL.lines().filter_map(|line| Some(line.split_once(" → ")?.0.trim())).collect();
    let scraps =
        "( ) [ ] , ' \" ` \\ é \0 . 0x 1e - not in is null =~ temps host fan time gone true 0 -1 1.5 [null] ''";
    let scraps: Vec<&str> = scraps.split(' ').collect();
    let (mut random, sample, shape, mut passed) = (fastrand::Rng::with_seed(1), sample(), closed(), 0);
    for _ in 0..20_000 {
        let mut text = random.choice(&examples).unwrap().to_string();
        for _ in 0..random.usize(1..4) {
            // Cutting between words leaves a fair share that still parses.
            let cuts: Vec<usize> = text
                .match_indices(|c: char| !c.is_alphanumeric())
                .flat_map(|(at, c)| [at, at + c.len()])
                .chain([0, text.len()])
                .collect();
            let start = *random.choice(&cuts).unwrap();
            let end = cuts.iter().copied().filter(|&end| end > start).min().unwrap_or(start);
            let from = if random.bool() { &scraps } else { &examples };
            text.replace_range(start..end, random.choice(from).unwrap());
        }
        for problem in [Expr::parse_call(&text).err(), Expr::parse(&text).err()].into_iter().flatten() {
            assert!(text.get(problem.span.unwrap()).is_some(), "{text}");
        }
        let Ok(expr) = Expr::parse(&text) else { continue };
        let mut program = expr.bind(sample.schema());
        assert_eq!(program.eval(&sample).column.slots.len(), 1);
        program.eval(&sample).value(0);
        assert_eq!(expr.check([&shape]).is_ok(), program.flaws().is_empty(), "{text}");
        passed += usize::from(program.flaws().is_empty());
    }
    assert!(passed > 500, "{passed}");
}
