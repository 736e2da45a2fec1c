#![no_std]

unsafe extern "C" {
    safe fn outside() -> u32;
}

#[unsafe(no_mangle)]
pub fn twice() -> u32 {
    outside() ^ outside()
}
