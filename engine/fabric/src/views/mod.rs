//! Pictures of a network. They are made here as lists of marks, which the web page and an SVG file both only paint.

mod dragonfly;
mod fat_tree;
mod frame;
mod links;
mod minimaps;
mod projection;
mod scene;
mod slices;
mod spread;
mod svg;
mod torus;

use std::collections::BTreeMap;

use cairn_proto::kind::Problem;
pub use frame::Shown;
use frame::{Frame, Scale};
pub use scene::{Menu, Panel};
use serde::Serialize;
pub use svg::svg;

use crate::Kind;

/// The parameters that say what is drawn. [`Picture::menus`] has most with their values.
pub const SETTINGS: [&str; 22] = [
    "field",
    "node_field",
    "region",
    "rows",
    "job",
    "communicator",
    "on",
    "low",
    "high",
    "reduce",
    "direction",
    "sender",
    "receiver",
    "node",
    "link",
    "axes",
    "plane",
    "off",
    "layout",
    "mode",
    "variance",
    "turn",
];

/// The settings that were given, and the menus that reading them has brought about.
pub struct Choice {
    given: BTreeMap<String, String>,
    menus: Vec<Menu>,
}

impl Choice {
    /// # Errors
    /// If a name is not among the [`SETTINGS`].
    pub fn new(mut given: BTreeMap<String, String>) -> Result<Choice, String> {
        given.retain(|_, value| !value.is_empty());
        match given.keys().find(|name| !SETTINGS.contains(&name.as_str())) {
            Some(name) => Err(Problem::unknown("setting", name, SETTINGS).to_string()),
            None => Ok(Choice { given, menus: Vec::new() }),
        }
    }

    /// A setting as it was given.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str)
    }

    /// The value of a setting that has these values and texts. The first is its default.
    fn menu<V: ToString, T: ToString>(
        &mut self,
        name: &'static str,
        label: &'static str,
        options: impl IntoIterator<Item = (V, T)>,
    ) -> Result<String, String> {
        let options = Vec::from_iter(options.into_iter().map(|(value, text)| [value.to_string(), text.to_string()]));
        let values = || options.iter().map(|option| option[0].as_str());
        let chosen = self.get(name).or(values().next()).unwrap_or_default().to_owned();
        if !chosen.is_empty() && values().all(|value| value != chosen) {
            let known = Vec::from_iter(values().filter(|value| !value.is_empty()).take(20)).join("`, `");
            return Err(format!(
                "`{name}` cannot be `{chosen}` here{}",
                if known.is_empty() { known } else { format!("; there is `{known}`") }
            ));
        }
        if options.len() > 1 || name == "field" && !options.is_empty() {
            self.menus.push(Menu { name, label, options, chosen: chosen.clone() });
        }
        Ok(chosen)
    }

    /// Whether several links are shown by their maximum, and not their mean.
    fn peaks(&mut self) -> Result<bool, String> {
        Ok(self.menu("reduce", "Of several links", [("max", "Maximum"), ("mean", "Mean")])? == "max")
    }
}

/// The panels of one run at one time.
#[derive(Serialize)]
pub struct Side {
    /// The run's name and the time.
    pub title: String,
    /// Whether its values are simulated.
    pub simulated: bool,
    /// From the whole to the detail.
    pub panels: Vec<Panel>,
    /// How its links' values are distributed: a heading, and rows.
    pub distribution: Vec<Vec<String>>,
}

/// All that a view shows.
#[derive(Serialize)]
pub struct Picture {
    /// The field that colours the links, or nothing if there is none.
    pub field: String,
    /// What the colours mean: for links, and for nodes if they have a field. Each is a name and both ends.
    pub scales: Vec<[String; 3]>,
    /// The settings that have a list of values.
    pub menus: Vec<Menu>,
    /// One, or two that are compared on one scale.
    pub sides: Vec<Side>,
}

/// Draws runs on one colour scale.
///
/// # Errors
/// Names the setting that does not fit.
pub fn draw(shown: &[Shown<'_>], mut choice: Choice) -> Result<Picture, String> {
    let first = &shown[0].run.topology;
    if shown.iter().any(|it| it.run.topology.kind != first.kind) {
        return Err("only networks of one form and shape can be compared".into());
    }
    let frames = Frame::all(shown, &mut choice)?;
    let ends = |name: &str, scale: &Scale| {
        Some([name.into(), scale.text(scale.low), scale.text(scale.high)]).filter(|_| scale.has_values)
    };
    let scales = ends(&frames[0].field, &frames[0].scale)
        .into_iter()
        .chain(ends(&frames[0].node_field, &frames[0].node_scale))
        .collect();
    let (mut sides, mut menus) = (Vec::new(), None);
    for (frame, shown) in frames.iter().zip(shown) {
        let mut panels = match &first.kind {
            Kind::Dragonfly => dragonfly::panels(frame, &mut choice)?,
            Kind::FatTree => fat_tree::panels(frame, &mut choice)?,
            Kind::Torus(axes) => torus::panels(frame, axes, &mut choice)?,
        };
        panels.extend(choice.get("node").map(|node| links::of_node(frame, node)).transpose()?);
        menus.get_or_insert_with(|| std::mem::take(&mut choice.menus));
        sides.push(Side {
            title: shown.title.clone(),
            simulated: shown.run.is_simulated,
            panels,
            distribution: spread::table(frame),
        });
    }
    Ok(Picture { field: frames[0].field.clone(), scales, menus: menus.unwrap_or_default(), sides })
}
