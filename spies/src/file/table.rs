//! Collects values into batches, and changes the schema whenever a value would not fit it exactly.

use cairn_proto::{Batch, Field, Heap, MAX_FIELDS, MAX_NAME_BYTES, Parts, Role, Scalar, Schema, Stamp, Type, Value};
use indexmap::IndexMap;

use super::number::{self, Reading};
use super::typing::Typing;
use super::{json, shown, text};

/// How many fields a record may lack, beyond as many as it has, before the schema forgets them.
const SPARE_FIELDS: usize = 256;

struct Column {
    /// `None` while it has held only nulls.
    ty: Option<Type>,
    role: Role,
    pinned: bool,
}

pub(crate) struct Table {
    stream: String,
    columns: IndexMap<String, Column>,
    /// It is made again after the columns change.
    schema: Option<Schema>,
    /// The open batch, row after row, and what its slots point at.
    cells: Vec<Option<u64>>,
    heap: Heap,
    last_host: u64,
    done: Vec<Batch>,
}

fn holds(ty: Type, value: &Value<'_>) -> bool {
    match (ty, value) {
        (_, Value::Null) | (Type::Bool, Value::Bool(_)) | (Type::Str, Value::Str(_)) | (Type::F64, Value::F64(_)) => {
            true
        }
        (Type::I64, _) => value.as_i64().is_some(),
        (Type::U64, _) => value.as_u64().is_some(),
        (Type::F64, &Value::I64(n)) => n as f64 as i128 == n.into(),
        (Type::F64, &Value::U64(n)) => n as f64 as i128 == n.into(),
        (Type::Array(item), Value::Array(items)) => items.iter().all(|value| holds(item.into(), value)),
        _ => false,
    }
}

/// The first type that holds the value exactly. An array of mixed items has none.
fn type_of(value: &Value<'_>, counter: bool) -> Option<Type> {
    let scalars: &[Scalar] = match counter {
        true => &[Scalar::U64, Scalar::I64, Scalar::F64],
        false => &[Scalar::I64, Scalar::U64, Scalar::F64, Scalar::Bool, Scalar::Str],
    };
    let shaped = |&scalar| if matches!(value, Value::Array(_)) { Type::Array(scalar) } else { Type::from(scalar) };
    scalars.iter().map(shaped).find(|&ty| holds(ty, value))
}

/// The same value in the type that `types` gives, if it has one there.
fn convert<'a>(value: &Value<'a>, ty: Type) -> Option<Value<'a>> {
    match (ty, value) {
        _ if holds(ty, value) => Some(value.clone()),
        (Type::Str, _) => Some(value.to_string().into()),
        (_, Value::Str(word)) if text::is_missing(word.trim()) || text::is_no_number(word.trim()) => Some(Value::Null),
        (Type::Array(item), Value::Array(items)) => {
            items.iter().map(|value| convert(value, item.into())).collect::<Option<_>>().map(Value::Array)
        }
        (Type::Array(_), Value::Str(word)) => convert(&json::array(word)?, ty),
        (Type::Bool, Value::Str(word)) => text::truth(word.trim()).map(Value::Bool),
        (Type::Bool, &Value::I64(n @ (0 | 1))) => Some(Value::Bool(n == 1)),
        (Type::F64, Value::Str(word)) => word.trim().parse::<f64>().ok().filter(|n| n.is_finite()).map(Value::F64),
        (Type::F64, _) => value.as_f64().map(Value::F64),
        (Type::I64 | Type::U64, Value::Str(word)) => match number::plain(word.trim()) {
            Reading::Number(number) => convert(&number, ty),
            _ => {
                convert(&word.trim().parse().map(Value::U64).or_else(|_| word.trim().parse().map(Value::I64)).ok()?, ty)
            }
        },
        (Type::I64 | Type::U64, &Value::F64(n)) if n.fract() == 0.0 && n.abs() <= (1_u64 << 53) as f64 => {
            convert(&Value::I64(n as i64), ty)
        }
        _ => None,
    }
}

impl Column {
    /// The type that the column needs for this value, which is converted if it must be.
    fn admit(&self, name: &str, value: &mut Value<'_>) -> Result<Option<Type>, String> {
        if value.is_null() || self.ty.is_some_and(|ty| holds(ty, value)) {
            return Ok(self.ty);
        }
        let misfit = |value: &Value<'_>, what: &str| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!("`{}` in `{}` is not {what}", shown(&text), shown(name))
        };
        if let Some(ty) = self.ty.filter(|_| self.pinned) {
            *value = convert(value, ty).ok_or_else(|| misfit(value, &format!("of type {ty}, which `types` gives")))?;
            return Ok(self.ty);
        }
        let counter = matches!(self.role, Role::Counter { .. });
        match type_of(value, counter) {
            None if counter => Err(misfit(value, "a number, as a counter must be")),
            None => {
                *value = value.to_string().into();
                Ok(Some(Type::Str))
            }
            found => Ok(found),
        }
    }
}

impl Table {
    pub(crate) fn new(stream: &str) -> Table {
        let (columns, cells, heap, done) = Default::default();
        Table { stream: stream.into(), columns, schema: None, cells, heap, last_host: 0, done }
    }

    /// Forgets the fields so far.
    pub(crate) fn restart(&mut self) {
        self.close_batch();
        self.columns.clear();
        self.schema = None;
    }

    /// Adds a record. One that is refused changes no field's type.
    pub(crate) fn push(
        &mut self,
        typing: &Typing,
        Stamp { time, host, clock, interval }: Stamp<'_>,
        fields: &mut [(&str, Value<'_>)],
    ) -> Result<(), String> {
        if fields.len() > MAX_FIELDS {
            return Err(format!("the record has more than {MAX_FIELDS} fields"));
        }
        let fresh = |name: &str| {
            let ty = typing.types.get(name).copied();
            Column { ty, role: typing.role(name), pinned: ty.is_some() }
        };
        let mut places = Vec::with_capacity(fields.len());
        for (at, (name, value)) in fields.iter_mut().enumerate() {
            let in_order = self.columns.get_index(at).is_some_and(|(known, _)| known == name);
            let place = if in_order { Some(at) } else { self.columns.get_index_of(*name) };
            let ty = match place {
                Some(place) => self.columns[place].admit(name, value)?,
                None if name.is_empty() || name.len() > MAX_NAME_BYTES => {
                    return Err(format!("the name `{}` is not 1 to {MAX_NAME_BYTES} bytes long", shown(name)));
                }
                None => fresh(name).admit(name, value)?,
            };
            places.push((place, ty));
        }

        let width = self.columns.len() + places.iter().filter(|(place, _)| place.is_none()).count();
        if width > MAX_FIELDS.min(2 * fields.len() + SPARE_FIELDS) {
            self.restart();
            places.iter_mut().for_each(|(place, _)| *place = None);
        }
        for ((place, ty), (name, _)) in places.iter_mut().zip(&*fields) {
            let at = *place.get_or_insert_with(|| {
                self.close_batch();
                self.schema = None;
                self.columns.insert_full((*name).into(), fresh(name)).0
            });
            if self.columns[at].ty != *ty {
                // Nulls fit any type, so a column's first value needs no new batch.
                if self.columns[at].ty.is_some() {
                    self.close_batch();
                }
                (self.columns[at].ty, self.schema) = (*ty, None);
            }
        }

        if self.heap.str(self.last_host) != host {
            self.last_host = self.heap.push_str(host);
        }
        let (clock, interval) = (clock.map_or(0, |clock| clock.0), interval.map_or(0, |span| span.as_nanos() as u64));
        self.cells.extend([time.0.cast_unsigned(), self.last_host, clock, interval].map(Some));
        let start = self.cells.len();
        self.cells.resize(start + self.columns.len(), None);
        for ((place, ty), (_, value)) in places.into_iter().zip(&*fields) {
            if let (Some(place), Some(ty)) = (place, ty) {
                self.cells[start + place] = self.heap.push(ty, value);
            }
        }
        Ok(())
    }

    fn close_batch(&mut self) {
        if self.cells.is_empty() {
            return;
        }
        let schema = self.schema.get_or_insert_with(|| {
            let field = |(name, column): (&String, &Column)| {
                Field::gauge(name, column.ty.unwrap_or(Type::F64)).role(column.role)
            };
            Schema::new(&self.stream, self.columns.iter().map(field)).expect("each field was checked as it was added")
        });
        let rows = self.cells.chunks_exact(cairn_proto::column::field(self.columns.len()));
        let mut parts = Parts { heap: std::mem::take(&mut self.heap), ..Parts::zeroed(schema, rows.len()) };
        for (row, cells) in rows.enumerate() {
            cells.iter().enumerate().for_each(|(column, &cell)| parts.set(column, row, cell));
        }
        self.done.push(Batch::from_parts(schema.clone(), parts));
        self.cells.clear();
        self.last_host = 0;
    }

    /// The records so far.
    pub(crate) fn take(&mut self) -> Vec<Batch> {
        self.close_batch();
        std::mem::take(&mut self.done)
    }
}
