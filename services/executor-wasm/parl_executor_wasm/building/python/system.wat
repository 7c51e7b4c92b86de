;; What CPython has in place of an operating system. An export named `module/name` replaces that
;; import everywhere. The WASI imports that are left trap.
(module
  (import "python" "memory" (memory 0))
  (import "python" "__stack_pointer" (global $stack (mut i32)))
  (import "python" "__stack_high" (global $top (mut i32)))
  (import "python" "step" (func $step (param i32 i32) (result i32)))
  (import "python" "cabi_post_step" (func $post_step (param i32)))
  (import "python" "_Py_Dealloc" (func $free (param i32)))
  (import "python" "__errno_location" (func $errno (result i32)))

  ;; The address of `REGISTERS` in parl_agent/boot.py: the time, then four words of random state.
  (global $registers i32 (i32.const REGISTERS))

  ;; A turn leaves the top of the stack free. The call that follows a trap runs there, so the
  ;; frames of the turn are still whole, and it can tell where the agent was.
  (func (export "step") (param $event i32) (param $length i32) (result i32)
    (if (i32.eqz (local.get $length))
      (then (return (call $step (i32.const 1) (i32.const 0)))))
    (global.set $stack (i32.sub (global.get $top) (i32.const 65536)))
    (call $step (local.get $event) (local.get $length)))

  ;; The reply stays on the stack until now.
  (func (export "cabi_post_step") (param $reply i32)
    (call $post_step (local.get $reply))
    (global.set $stack (global.get $top)))

  ;; CPython frees a long chain of objects by recursion, and breaks it up once the stack pointer
  ;; runs low. These frames don't move it, so the engine's own stack would overflow first.
  (func (export "_Py_Dealloc") (param $object i32)
    (global.set $stack (i32.sub (global.get $stack) (i32.const 512)))
    (call $free (local.get $object))
    (global.set $stack (i32.add (global.get $stack) (i32.const 512))))

  (func $now (export "wasi:clocks/monotonic-clock@0.2.0/now") (result i64)
    (i64.load (global.get $registers)))

  (func (export "wasi:clocks/monotonic-clock@0.2.0/resolution") (result i64)
    (i64.const 1))

  (func (export "wasi:clocks/wall-clock@0.2.0/now") (param $out i32)
    (i64.store (local.get $out) (i64.div_u (call $now) (i64.const 1000000000)))
    (i64.store32 offset=8 (local.get $out) (i64.rem_u (call $now) (i64.const 1000000000))))

  (func (export "wasi:clocks/wall-clock@0.2.0/resolution") (param $out i32)
    (i64.store (local.get $out) (i64.const 0))
    (i32.store offset=8 (local.get $out) (i32.const 1)))

  ;; One output of the SFC64 generator.
  (func $random (result i64)
    (local $at i32) (local $b i64) (local $c i64) (local $count i64) (local $output i64)
    (local.set $at (global.get $registers))
    (local.set $b (i64.load offset=16 (local.get $at)))
    (local.set $c (i64.load offset=24 (local.get $at)))
    (local.set $count (i64.load offset=32 (local.get $at)))
    (local.set $output
      (i64.add (i64.add (i64.load offset=8 (local.get $at)) (local.get $b)) (local.get $count)))
    (i64.store offset=8 (local.get $at)
      (i64.xor (local.get $b) (i64.shr_u (local.get $b) (i64.const 11))))
    (i64.store offset=16 (local.get $at) (i64.mul (local.get $c) (i64.const 9)))
    (i64.store offset=24 (local.get $at)
      (i64.add (i64.rotl (local.get $c) (i64.const 24)) (local.get $output)))
    (i64.store offset=32 (local.get $at) (i64.add (local.get $count) (i64.const 1)))
    (local.get $output))

  (func (export "env/getentropy") (param $out i32) (param $length i32) (result i32)
    (loop $next
      (if (local.get $length)
        (then
          (local.set $length (i32.sub (local.get $length) (i32.const 1)))
          (i64.store8 (i32.add (local.get $out) (local.get $length)) (call $random))
          (br $next))))
    (i32.const 0))

  ;; Files, sockets and waiting fail as they would on any system that lacks them: with OSError.
  (func $fail (param $code i32) (result i32)
    (i32.store (call $errno) (local.get $code))
    (i32.const -1))
  (func $absent (result i32) (call $fail (i32.const 44)))       ;; ENOENT
  (func $unsupported (result i32) (call $fail (i32.const 58)))  ;; ENOTSUP

  (func (export "env/chdir") (export "env/rmdir") (export "env/unlink")
    (param i32) (result i32) (call $absent))
  (func (export "env/stat") (export "env/lstat") (export "env/access") (export "env/mkdir")
    (export "env/rename") (export "env/link") (export "env/symlink") (export "env/utimes")
    (param i32 i32) (result i32) (call $absent))
  (func (export "env/open") (export "env/readlink") (export "env/mkdirat")
    (export "env/unlinkat") (export "env/symlinkat")
    (param i32 i32 i32) (result i32) (call $absent))
  (func (export "env/utimensat") (export "env/faccessat") (export "env/fstatat")
    (export "env/openat") (export "env/readlinkat") (export "env/renameat")
    (param i32 i32 i32 i32) (result i32) (call $absent))
  (func (export "env/truncate") (param i32 i64) (result i32) (call $absent))
  (func (export "env/opendir") (param i32) (result i32) (drop (call $absent)) (i32.const 0))
  (func (export "env/fopen") (param i32 i32) (result i32) (drop (call $absent)) (i32.const 0))

  (func (export "env/isatty") (param i32) (result i32) (i32.const 0))
  (func (export "env/close") (param i32) (result i32) (call $unsupported))
  (func (export "env/fstat") (export "env/nanosleep")
    (param i32 i32) (result i32) (call $unsupported))
  (func (export "env/read") (export "env/write") (export "env/writev") (export "env/fcntl")
    (export "env/ioctl") (export "env/socket") (export "env/poll")
    (param i32 i32 i32) (result i32) (call $unsupported))
  (func (export "env/select") (param i32 i32 i32 i32 i32) (result i32) (call $unsupported))
  (func (export "env/clock_nanosleep") (param i32 i32 i32 i32) (result i32) (i32.const 58))
  (func (export "env/getaddrinfo") (param i32 i32 i32 i32) (result i32) (i32.const -4)) ;; EAI_FAIL
)
