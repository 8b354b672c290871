//! Keeps a GPU busy for a known time. It needs only the driver, which compiles the kernel itself.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use libloading::Library;

use crate::Outcome;

const SPIN: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
    .reg .u64 now, end;
    .reg .pred early;
    ld.param.u64 end, [nanoseconds];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra again;
    ret;
}";

type Pointer = *mut c_void;

/// Calls a function of the CUDA driver API; the types given are its signature.
macro_rules! cuda {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name).as_bytes())?($($argument),*) {
            0 => {}
            code => return Err(format!("{} failed with CUDA error {code}", stringify!($name)).into()),
        }
    };
}

pub(crate) struct Spinner {
    library: Library,
    kernel: Pointer,
    pub uuid: String,
}

impl Spinner {
    /// On the first GPU in `CUDA_VISIBLE_DEVICES`.
    pub(crate) fn new() -> Outcome<Self> {
        let (mut device, mut uuid) = (0, [0; 16]);
        let (mut context, mut module, mut kernel) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the signatures are those of cuda.h, and each call gets live handles and a place for its result.
        let library = unsafe {
            let library = Library::new("libcuda.so.1")
                .map_err(|error| format!("this check needs an NVIDIA driver: {error}"))?;
            cuda!(library, cuInit(0 => u32));
            cuda!(library, cuDeviceGet(&mut device => *mut i32, 0 => i32));
            cuda!(library, cuDeviceGetUuid(&mut uuid => *mut [u8; 16], device => i32));
            cuda!(library, cuDevicePrimaryCtxRetain(&mut context => *mut Pointer, device => i32));
            cuda!(library, cuCtxSetCurrent(context => Pointer));
            cuda!(library, cuModuleLoadData(&mut module => *mut Pointer, SPIN.as_ptr().cast() => *const u8));
            cuda!(library, cuModuleGetFunction(&mut kernel => *mut Pointer, module => Pointer, c"spin".as_ptr().cast() => *const u8));
            library
        };
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let uuid =
            ["GPU", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        Ok(Self { library, kernel, uuid })
    }

    pub(crate) fn spin(&self, time: Duration) -> Outcome {
        let mut nanoseconds = time.as_nanos() as u64;
        let mut parameters: [Pointer; 1] = [(&raw mut nanoseconds).cast()];
        // SAFETY: as in `new`; one block of one thread runs, and its parameter outlives the launch.
        unsafe {
            cuda!(self.library, cuLaunchKernel(
                self.kernel => Pointer, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 0 => u32,
                null_mut() => Pointer, parameters.as_mut_ptr() => *mut Pointer, null_mut() => *mut Pointer
            ));
            cuda!(self.library, cuCtxSynchronize());
        }
        Ok(())
    }
}
