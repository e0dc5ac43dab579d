//! A table of Boxfish: YAML that names the columns, a line `...`, and then rows that are not YAML.

use yaml_rust2::{Yaml, YamlLoader};

use super::{File, Line};

/// Boxfish's files nest three deep. The library would follow any depth, and copy what an alias stands for.
const MAX_HEAD_BYTES: usize = 1 << 20;

pub(super) fn is_sign(line: &str) -> bool {
    line.starts_with("- [") && line.ends_with(']')
}

/// The documents before the line `...`, and the number of that line.
pub(super) fn documents(file: &File) -> Result<(Vec<Yaml>, Option<usize>), String> {
    let end = file.text.lines().position(|line| line.trim_end() == "...");
    let head = String::from_iter(file.text.split_inclusive('\n').take(end.unwrap_or(usize::MAX)));
    if head.len() > MAX_HEAD_BYTES {
        return Err(file.fault("no line `...` ends its YAML within 1 MiB"));
    }
    let mut parser = yaml_rust2::parser::Parser::new_from_str(&head);
    let fault = |error: yaml_rust2::ScanError| {
        file.fault_at(error.marker().line(), format!("this is not YAML: {}", error.info()))
    };
    let mut depth = 0;
    loop {
        use yaml_rust2::Event::{Alias, MappingEnd, MappingStart, SequenceEnd, SequenceStart, StreamEnd};
        match parser.next_token().map_err(fault)? {
            (StreamEnd, _) => return Ok((YamlLoader::load_from_str(&head).map_err(fault)?, end.map(|at| at + 1))),
            (Alias(_), at) => return Err(file.fault_at(at.line(), "aliases are not supported")),
            (MappingStart(..) | SequenceStart(..), at) if depth == 16 => {
                return Err(file.fault_at(at.line(), "this nests too deep"));
            }
            (MappingStart(..) | SequenceStart(..), _) => depth += 1,
            (MappingEnd | SequenceEnd, _) => depth -= 1,
            _ => {}
        }
    }
}

/// A name such as `y` or `1` may not be a string to YAML.
pub(super) fn text(value: &Yaml) -> Option<String> {
    value.as_str().map(String::from).or(value.as_i64().map(|number| number.to_string()))
}

pub(super) struct Sheet {
    pub file: File,
    /// Each column's name, and whether it has numbers.
    pub columns: Vec<(String, bool)>,
    /// The run that it says it belongs to.
    pub key: Option<String>,
    head: usize,
}

pub(super) struct Cells<'a> {
    pub line: Line<'a>,
    pub cells: Vec<&'a str>,
    columns: &'a [(String, bool)],
}

impl Sheet {
    pub fn new(file: File) -> Result<Sheet, String> {
        let (documents, head) = documents(&file)?;
        let head =
            head.ok_or_else(|| file.fault("no line `...` follows the columns; the file is cut off, or is no table"))?;
        let column = |column: &Yaml| Some((text(&column[0])?, !column[1].as_str()?.starts_with(['S', 'U', 'a'])));
        let columns = documents.iter().find_map(Yaml::as_vec).and_then(|columns| columns.iter().map(column).collect());
        let columns =
            columns.ok_or_else(|| file.fault_at(head, "expected columns like `- [name, int32]` before this"))?;
        Ok(Sheet { key: documents.iter().find_map(|document| text(&document["key"])), file, columns, head })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.0.eq_ignore_ascii_case(name))
    }

    pub fn require(&self, name: &str) -> Result<usize, String> {
        self.position(name)
            .ok_or_else(|| self.file.fault(format!("it has no column `{name}`, which the meta file names")))
    }

    pub fn rows(&self) -> impl Iterator<Item = Result<Cells<'_>, String>> {
        self.file.lines().filter(|line| line.number > self.head && line.text != "...").map(|line| {
            let cells = Vec::from_iter(line.text.split_whitespace());
            match cells.len() == self.columns.len() {
                true => Ok(Cells { line, cells, columns: &self.columns }),
                false => Err(line.expected(&format!("{} values", self.columns.len()))),
            }
        })
    }
}

impl Cells<'_> {
    pub fn number<N: std::str::FromStr>(&self, column: usize) -> Result<N, String> {
        let wrong = |_| self.line.fault(format!("`{}` cannot be `{}`", self.columns[column].0, self.cells[column]));
        self.cells[column].parse().map_err(wrong)
    }
}
