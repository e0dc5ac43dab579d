//! The `nvml` spy: NVIDIA's GPUs, through the driver's library.

mod raw;
mod readings;
mod watched;

use std::collections::BTreeMap;

use cairn_proto::kind::{About, Problems};
use nvml_wrapper::error::NvmlError;
use serde::Deserialize;

use self::watched::Watched;
use super::{Roll, lost};
use crate::plugin::Place;
use crate::probe::{Found, Part, Probe};
use crate::procfs::Spec;
use crate::{Outline, SpyError};

/// By NVML's index.
type Gpus<'n> = BTreeMap<u32, Watched<'n>>;

self_cell::self_cell!(
    /// Dropping it shuts NVML down and unloads the library.
    struct Session {
        owner: nvml_wrapper::Nvml,
        #[not_covariant]
        dependent: Gpus,
    }
);

#[derive(Deserialize)]
pub struct NoKeys {}

pub struct Nvml {
    session: Option<Session>,
    roll: Roll,
}

impl Probe for Nvml {
    type Config = NoKeys;
    const ABOUT: About = About {
        name: "nvml",
        text: "The use, memory, power, clocks, errors and processes of each NVIDIA GPU. It loads the driver's \
               `libnvidia-ml.so.1` when it is switched on, and lets go of the driver when it is switched off, as a \
               reset or an upgrade needs. Memory and processes need driver 510 or later.",
        keys: &[],
    };
    const FIELDS: &'static [Spec] = super::FIELDS;
    const INFO: &'static [Spec] = super::INFO;
    const MORE: &'static [Part] = super::MORE;

    fn check(_: &NoKeys, _: &mut Outline) -> Result<(), Problems> {
        Ok(())
    }

    fn open(_: &NoKeys, _: &Place) -> Result<Nvml, SpyError> {
        Ok(Nvml { session: None, roll: Roll::default() })
    }

    fn read(&mut self, found: &mut Found) -> Result<(), SpyError> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session::new(nvml_wrapper::Nvml::init().map_err(|error| self.absent(&error))?, |_| Gpus::new()),
        };
        let answered = session.with_dependent_mut(|nvml, gpus| read_all(nvml, gpus, found))?;
        self.roll.call(found);
        // A new session may find the GPUs again. While some work it is kept, since it might not start with one lost.
        self.session = (answered > 0).then_some(session);
        found.or_none("NVML finds no GPU")
    }
}

impl Nvml {
    /// Nodes without GPUs often share an image that has the library.
    fn absent(&self, error: &NvmlError) -> SpyError {
        let why = match error {
            NvmlError::LibloadingError(error) => format!("cannot load NVIDIA's library: {error}"),
            error => format!("cannot start NVML: {error}"),
        };
        match error {
            NvmlError::LibloadingError(_) | NvmlError::DriverNotLoaded if self.roll.is_empty() => {
                SpyError::Unsupported(why)
            }
            _ => SpyError::Failed(why),
        }
    }
}

/// Gives how many GPUs answered.
fn read_all<'n>(nvml: &'n nvml_wrapper::Nvml, gpus: &mut Gpus<'n>, found: &mut Found) -> Result<usize, SpyError> {
    let count = nvml.device_count().map_err(|error| SpyError::Failed(format!("NVML cannot list the GPUs: {error}")))?;
    if gpus.last_key_value().is_some_and(|(&last, _)| last >= count) {
        gpus.clear();
    }
    let (mut answered, mut closed) = (0, 0);
    for index in 0..count {
        let result = match gpus.get_mut(&index) {
            Some(gpu) => gpu.read(index, found),
            None => nvml
                .device_by_index(index)
                .and_then(Watched::new)
                .and_then(|gpu| gpus.entry(index).or_insert(gpu).read(index, found)),
        };
        match result {
            Ok(()) => answered += 1,
            // A cgroup keeps this process from it, as it does in a job with only some of the GPUs.
            Err(NvmlError::NoPermission) => closed += 1,
            Err(error) => {
                if !readings::is_loss(&error) {
                    found.reject(format_args!("GPU {index} does not answer: {error}"));
                }
                found.rows.push(lost(gpus.get(&index).map(|gpu| gpu.uuid.clone())).with("gpu_index", index));
            }
        }
    }
    if closed > 0 && closed == count {
        let why = "a cgroup or the mode of `/dev/nvidia*` keeps this process from them";
        return Err(SpyError::Failed(format!("NVML lists {count} GPUs, but {why}")));
    }
    Ok(answered)
}
