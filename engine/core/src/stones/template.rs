//! Names with placeholders, such as `AR_RTR_{r}_{c}_STALLS`, which stand for every field that they fit.

use std::collections::BTreeMap;

/// What each placeholder stands for.
pub type Binding = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Place(String),
}

/// A text in which `{name}` stands for a run of letters and digits.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Piece>);

impl Template {
    /// Any other brace stands for itself.
    pub fn new(text: &str) -> Template {
        let (mut pieces, mut rest, mut plain) = (Vec::new(), text, String::new());
        while let Some((before, after)) = rest.split_once('{') {
            plain += before;
            let is_name = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
            rest = match after.split_once('}').filter(|(name, _)| is_name(name)) {
                Some((name, after)) => {
                    pieces.extend([Piece::Text(std::mem::take(&mut plain)), Piece::Place(name.into())]);
                    after
                }
                None => {
                    plain.push('{');
                    after
                }
            };
        }
        pieces.push(Piece::Text(plain + rest));
        Template(pieces)
    }

    /// The names of its placeholders.
    pub fn places(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().filter_map(|piece| if let Piece::Place(name) = piece { Some(name.as_str()) } else { None })
    }

    /// The text, with what `value` gives for each placeholder.
    pub fn write(&self, value: impl Fn(&str) -> String) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Place(name) => value(name),
        };
        self.0.iter().map(piece).collect()
    }

    /// The text, in which a placeholder that is not bound stays as it was written.
    pub fn fill(&self, binding: &Binding) -> String {
        self.write(|name| binding.get(name).cloned().unwrap_or_else(|| format!("{{{name}}}")))
    }

    /// How it fits a name. A placeholder takes all the letters and digits up to the text after it, so the time is linear.
    pub fn fit(&self, name: &str) -> Option<Binding> {
        let (mut binding, mut rest) = (Binding::new(), name);
        for (at, piece) in self.0.iter().enumerate() {
            rest = match (piece, self.0.get(at + 1)) {
                (Piece::Text(text), _) => rest.strip_prefix(text.as_str())?,
                (Piece::Place(place), next) => {
                    let most = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
                    let follows = |&end: &usize| matches!(next, Some(Piece::Text(text)) if rest[end..].starts_with(text.as_str()));
                    let (value, after) = rest.split_at((1..=most).rev().find(follows)?);
                    (binding.entry(place.clone()).or_insert_with(|| value.into()) == value).then_some(after)?
                }
            };
        }
        rest.is_empty().then_some(binding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_takes_letters_and_digits_and_the_same_ones_each_time() {
        let fit =
            |template: &str, name: &str| Template::new(template).fit(name).map(|it| Vec::from_iter(it.into_values()));
        assert_eq!(fit("T_{r}_{c}_VC{v}", "T_4_12_VC7").unwrap(), ["12", "4", "7"]);
        assert_eq!(fit("rx#{dev}", "rx#eth0").unwrap(), ["eth0"]);
        assert_eq!(fit("VC{v}_FLIT{v}_CNT", "VC1_FLIT1_CNT").unwrap(), ["1"]);
        assert_eq!(fit("a{2}", "a{2}").unwrap(), [""; 0]);
        for (template, name) in
            [("VC{v}_FLIT{v}", "VC1_FLIT2"), ("VC{v}", "VC_SUM"), ("VC{v}", "VC"), ("VC{v}", "VC1_x")]
        {
            assert_eq!(fit(template, name), None, "{name}");
        }
    }
}
