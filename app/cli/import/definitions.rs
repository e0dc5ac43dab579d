//! The lines of a file for LDMS's function store, and what each function is as an expression.

use cairn_proto::kind::Problem;

/// Each function, the number of its inputs or 0 for any, and the input that must be a vector.
const FUNCTIONS: [(&str, usize, Option<usize>); 23] = [
    ("RAW", 1, None),
    ("RAWTERM", 1, None),
    ("DELTA", 1, None),
    ("RATE", 1, None),
    ("SUM_N", 0, None),
    ("MIN_N", 0, None),
    ("MAX_N", 0, None),
    ("AVG_N", 0, None),
    ("SUB_AB", 2, None),
    ("MUL_AB", 2, None),
    ("DIV_AB", 2, None),
    ("THRESH_GE", 1, None),
    ("THRESH_LT", 1, None),
    ("SUM", 1, Some(0)),
    ("MIN", 1, Some(0)),
    ("MAX", 1, Some(0)),
    ("AVG", 1, Some(0)),
    ("SUM_VS", 2, Some(0)),
    ("SUB_VS", 2, Some(0)),
    ("MUL_VS", 2, Some(0)),
    ("DIV_VS", 2, Some(0)),
    ("SUB_SV", 2, Some(1)),
    ("DIV_SV", 2, Some(1)),
];

/// Four times what LDMS takes.
const MAX_DEFINITIONS: usize = 2000;

pub type Schemas = Vec<(String, Vec<Definition>)>;

#[derive(Clone, PartialEq)]
pub enum Input {
    Metric(String),
    /// The position of an earlier definition of the schema.
    Earlier(usize),
}

pub struct Definition {
    pub name: String,
    pub function: &'static str,
    pub inputs: Vec<Input>,
    /// The input that must be a vector.
    pub vector: Option<usize>,
    scale: f64,
    pub is_written: bool,
}

pub fn add(schemas: &mut Schemas, line: &str) -> Result<(), String> {
    let words = Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')));
    let [schema, name, function, count, inputs, scale, written] = words[..] else {
        let form = "schema, name, function, number of inputs, inputs, scale, and 0 or 1";
        return if words.is_empty() {
            Ok(())
        } else {
            Err(format!("expected 7 fields ({form}), and found {}", words.len()))
        };
    };
    if schemas.iter().map(|schema| schema.1.len()).sum::<usize>() == MAX_DEFINITIONS {
        return Err(format!("there are more than {MAX_DEFINITIONS} definitions"));
    }
    let known = FUNCTIONS.into_iter().find(|it| it.0.eq_ignore_ascii_case(function));
    let (function, takes, vector) =
        known.ok_or_else(|| Problem::unknown("function", function, FUNCTIONS.map(|it| it.0)).to_string())?;
    let inputs = Vec::from_iter(inputs.split(',').filter(|input| !input.is_empty()));
    let at = schemas.iter().position(|it| it.0 == schema).unwrap_or(schemas.len());
    schemas.extend((at == schemas.len()).then(|| (schema.into(), Vec::new())));
    let (earlier, listed) = (&mut schemas[at].1, inputs.len());
    let scale =
        scale.parse().ok().filter(|it: &f64| it.is_finite()).ok_or(format!("the scale `{scale}` is no number"))?;
    match () {
        () if count.parse() != Ok(listed) || listed == 0 => {
            return Err(format!("it says that there are {count} inputs, and lists {listed}"));
        }
        () if takes != 0 && takes != listed => {
            return Err(format!("{function} takes {}", cairn_proto::text::count(takes, "input")));
        }
        () if !["0", "1"].contains(&written) => return Err(format!("the last field is 0 or 1, and not `{written}`")),
        () if inputs.iter().any(|it| it.ends_with(":BYMSRNAME")) => {
            return Err("BYMSRNAME is not supported; name the metric itself".into());
        }
        () if earlier.iter().any(|it| it.name == name) => {
            return Err(format!("`{name}` is defined already for `{schema}`"));
        }
        () if ["time", "host", "time_ns", "interval"].contains(&name) => {
            return Err(format!("every record has `{name}`; choose another name"));
        }
        () => {}
    }
    // A name that has been read as a metric stays one, since the metric wins in LDMS.
    let input = |name: &str| {
        let metric = Input::Metric(name.into());
        let defined = earlier
            .iter()
            .position(|it| it.name == name)
            .filter(|_| !earlier.iter().any(|it| it.inputs.contains(&metric)));
        defined.map_or(metric, Input::Earlier)
    };
    let inputs = inputs.into_iter().map(input).collect();
    earlier.push(Definition { name: name.into(), function, inputs, vector, scale, is_written: written == "1" });
    Ok(())
}

impl Definition {
    pub fn is_change(&self) -> bool {
        ["DELTA", "RATE"].contains(&self.function)
    }

    /// Given its inputs as expressions. For a change that is the input's difference. Sums of counters stay exact.
    pub fn expression(&self, inputs: &[String]) -> String {
        let (a, b, scale) = (&inputs[0], inputs.last().unwrap_or(&inputs[0]), self.scale);
        let whole = |function: &str| format!("if(count({a}) == len({a}), {function}({a}), null)");
        let plain = match self.function {
            "THRESH_GE" => return format!("float({a} >= {scale:?})"),
            "THRESH_LT" => return format!("float({a} < {scale:?})"),
            "DELTA" => format!("nonnegative({a})"),
            "RATE" => format!("nonnegative({a}) / interval"),
            "SUM_N" | "SUM_VS" => inputs.join(" + "),
            "AVG_N" => format!("({}) / {}", inputs.join(" + "), inputs.len()),
            "MIN_N" | "MAX_N" if inputs.len() > 1 => {
                format!("{}({})", self.function[..3].to_lowercase(), inputs.join(", "))
            }
            "SUB_AB" | "SUB_VS" | "SUB_SV" => format!("nonnegative({a} - {b})"),
            "MUL_AB" | "MUL_VS" => format!("float({a}) * {b}"),
            "DIV_AB" | "DIV_VS" | "DIV_SV" => format!("{a} / {b}"),
            "SUM" | "MIN" | "MAX" => whole(&self.function.to_lowercase()),
            "AVG" => whole("mean"),
            _ => a.clone(),
        };
        if scale == 1.0 { plain } else { format!("({plain}) * {scale:?}") }
    }
}
