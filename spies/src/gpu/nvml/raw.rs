//! The calls of NVML that `nvml-wrapper` lacks, or offers without a scope.

#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::struct_wrappers::device::FieldValueSample;
use nvml_wrapper_sys::bindings::{nvmlFieldValue_t, nvmlReturn_enum_NVML_SUCCESS as SUCCESS};

/// The scope of an NVLink field that stands for the sum over all links. Scope 0 is the first link alone.
pub const ALL_LINKS: u32 = u32::MAX;

/// The values of fields, each given with its scope. Only ids below 251 mean the same to every driver.
pub fn fields<const N: usize>(device: &Device<'_>, wanted: [(u32, u32); N]) -> [Option<u64>; N] {
    let Ok(call) = device.nvml().lib().nvmlDeviceGetFieldValues else { return [None; N] };
    // SAFETY: the struct is plain numbers, for which zero is valid.
    let mut values =
        wanted.map(|(id, scope)| nvmlFieldValue_t { fieldId: id, scopeId: scope, ..unsafe { std::mem::zeroed() } });
    // SAFETY: the device borrows the library, which so stays loaded, and the array has the length that is passed.
    if unsafe { call(device.handle(), N as i32, values.as_mut_ptr()) } != SUCCESS {
        return [None; N];
    }
    values.map(|value| match FieldValueSample::try_from(value).ok()?.value.ok()? {
        SampleValue::U32(number) => (number != u32::MAX).then_some(number.into()),
        SampleValue::U64(number) => Some(number),
        SampleValue::I64(number) => number.try_into().ok(),
        SampleValue::F64(_) => None,
    })
}

/// The GPU instance and the compute instance of a MIG device.
pub fn instance(device: &Device<'_>) -> [Option<u32>; 2] {
    let library = device.nvml().lib();
    [&library.nvmlDeviceGetGpuInstanceId, &library.nvmlDeviceGetComputeInstanceId].map(|call| {
        let mut id = 0;
        // SAFETY: the device borrows the library, and the call writes one number.
        (unsafe { call.as_ref().ok()?(device.handle(), &mut id) } == SUCCESS).then_some(id)
    })
}
