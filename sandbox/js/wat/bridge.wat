;; Carries text between QuickJS and the host, so that a message costs one crossing into Python.
;;
;; $park(kind, at, size, pages) hands the host some bytes and returns the size of its reply. A
;; reply that fits is in the mailbox; a larger one is collected into a buffer of its own.
;; The kinds and the mailbox's size are those of quickjs.py.
(module
  (import "imports" "slots" (table $slots 4 funcref))
  (import "guest" "functions" (table $functions 610 610 funcref))
  (import "host" "park" (func $park (param i32 i32 i32 i32) (result i32)))
  (import "guest" "memory" (memory 1))
  (import "guest" "qjs_alloc" (func $alloc (param i32) (result i32)))
  (import "guest" "qjs_free" (func $free (param i32 i32)))
  (import "guest" "get_string" (func $get_string (param i32) (result i32)))
  (import "guest" "qjs_last_ptr" (func $text (result i32)))
  (import "guest" "qjs_last_len" (func $text_size (result i32)))
  (import "guest" "new_string" (func $new_string (param i32 i32) (result i32)))
  (import "guest" "new_bool" (func $new_bool (param i32) (result i32)))
  (import "guest" "new_function" (func $new_function (param i32 i32) (result i32)))
  (import "guest" "free_value" (func $free_value (param i32)))
  (import "guest" "global_object" (func $global_object (result i32)))
  (import "guest" "set_prop" (func $set_prop (param i32 i32 i32 i32) (result i32)))
  (import "guest" "get_prop" (func $get_prop (param i32 i32 i32 i32) (result i32)))
  (import "guest" "eval_module" (func $eval_module (param i32 i32 i32 i32 i32) (result i32)))
  (import "guest" "call_function" (func $call (param i32 i32 i32 i32 i32) (result i32)))
  (import "guest" "execute_pending_jobs" (func $run_jobs (result i32)))

  (global $REQUEST i32 (i32.const 0))
  (global $COLLECT i32 (i32.const 1))
  (global $IMPORTER i32 (i32.const 2))
  (global $RESOLVE i32 (i32.const 3))
  (global $LOAD i32 (i32.const 4))
  (global $MAILBOX_SIZE i32 (i32.const 4096))
  (global $mailbox (mut i32) (i32.const 0))
  (elem (table $slots) (i32.const 0) func $host_call $normalize $load $zero)
  (elem (table $functions) (i32.const 609) func $track_rejection)

  ;; Parks with a message, and returns the size of the host's reply.
  (func $send (param $kind i32) (param $at i32) (param $size i32) (result i32)
    (call $park (local.get $kind) (local.get $at) (local.get $size) (memory.size)))
  (func $check (param $status i32) (if (local.get $status) (then unreachable)))
  (func $zero (param $at i32) (param $size i32)
    (memory.fill (local.get $at) (i32.const 0) (local.get $size)))

  ;; The host's reply, in a buffer that the caller frees.
  (func $collect (param $size i32) (result i32) (local $at i32)
    (call $check (i32.eqz (local.tee $at (call $alloc (local.get $size)))))
    (drop (call $send (global.get $COLLECT) (local.get $at) (local.get $size)))
    (local.get $at))

  ;; The host's reply, as a JS string.
  (func $reply (param $size i32) (result i32) (local $at i32)
    (if (i32.le_u (local.get $size) (global.get $MAILBOX_SIZE))
      (then (return (call $new_string (global.get $mailbox) (local.get $size)))))
    (call $new_string (local.tee $at (call $collect (local.get $size))) (local.get $size))
    (call $free (local.get $at) (local.get $size)))

  (func $host_call (param i32 i32 i32 i32) (param $argv i32) (result i32)
    (call $check (call $get_string (i32.load (local.get $argv))))
    (call $reply (call $send (global.get $REQUEST) (call $text) (call $text_size))))

  ;; The module loader's way to answer: a buffer, with its size in $out, or 0 for "not found".
  (func $loader_reply (param $size i32) (param $out i32) (result i32)
    (i32.store (local.get $out) (local.get $size))
    (if (result i32) (local.get $size) (then (call $collect (local.get $size))) (else (i32.const 0))))
  (func $normalize (param i32 i32 i32 i32) (param $out i32) (result i32)
    (drop (call $send (global.get $IMPORTER) (local.get 0) (local.get 1)))
    (call $loader_reply
      (call $send (global.get $RESOLVE) (local.get 2) (local.get 3)) (local.get $out)))
  (func $load (param i32 i32) (param $out i32) (result i32)
    (call $loader_reply
      (call $send (global.get $LOAD) (local.get 0) (local.get 1)) (local.get $out)))

  ;; The next four functions know how the pinned build lays out its memory. A handle is 24 bytes:
  ;; the JSValue is at 0 and the JSRuntime's address at 16. In the JSRuntime, the rejection tracker
  ;; is at 180, its argument at 184 and the list of pending jobs at 188.
  (func $has_jobs (param $handle i32) (result i32) (local $list i32)
    (local.set $list (i32.add (i32.load offset=16 (local.get $handle)) (i32.const 188)))
    (i32.ne (i32.load (local.get $list)) (local.get $list)))

  (func $set_rejection_tracker (param $callback i32) (local $runtime i32)
    (local.set $runtime (i32.load offset=16 (local.get $callback)))
    (i32.store offset=180 (local.get $runtime) (i32.const 609))
    (i32.store offset=184 (local.get $runtime) (local.get $callback)))

  ;; Writes a handle at $at that borrows the value, so it must not be freed.
  (func $borrow (param $at i32) (param $value i64) (param $model i32) (result i32)
    (memory.copy (local.get $at) (local.get $model) (i32.const 24))
    (i64.store (local.get $at) (local.get $value))
    (local.get $at))

  ;; A JSHostPromiseRejectionTracker that calls callback(promise, reason, is_handled).
  ;; $io holds the three arguments, the result, and two handles.
  (func $track_rejection (param i32) (param $promise i64) (param $reason i64)
                         (param $is_handled i32) (param $callback i32) (local $io i32)
    (call $check (i32.eqz (local.tee $io (call $alloc (i32.const 64)))))
    (i32.store (local.get $io)
      (call $borrow (i32.add (local.get $io) (i32.const 16)) (local.get $promise) (local.get $callback)))
    (i32.store offset=4 (local.get $io)
      (call $borrow (i32.add (local.get $io) (i32.const 40)) (local.get $reason) (local.get $callback)))
    (i32.store offset=8 (local.get $io) (call $new_bool (local.get $is_handled)))
    (call $check (call $call (local.get $callback) (local.get $callback) (local.get $io) (i32.const 3)
                            (i32.add (local.get $io) (i32.const 12))))
    (call $free_value (i32.load offset=8 (local.get $io)))
    (call $free_value (i32.load offset=12 (local.get $io)))
    (call $free (local.get $io) (i32.const 64)))

  ;; Evaluates the reply as a module, with the global `host` set. Returns the mailbox, the
  ;; module's `turn` function and the memory's size.
  (func (export "boot") (param $size i32) (result i32 i32 i32) (local $name i32) (local $out i32)
    (local $module i32)
    (local.set $name (call $alloc (i32.const 12)))
    (local.set $out (i32.add (local.get $name) (i32.const 8)))
    (global.set $mailbox (call $alloc (global.get $MAILBOX_SIZE)))
    (i32.store (local.get $name) (i32.const 0x74736f68)) ;; "host"
    (call $check (call $set_prop (call $global_object) (local.get $name) (i32.const 4)
                                (call $new_function (local.get $name) (i32.const 4))))
    (call $check (call $eval_module (call $collect (local.get $size)) (local.get $size)
                                   (local.get $name) (i32.const 4) (local.get $out)))
    (local.set $module (i32.load (local.get $out)))
    (i64.store (local.get $name) (i64.const 0x7463656a65526e6f)) ;; "onReject"
    (call $check (call $get_prop (local.get $module) (local.get $name) (i32.const 8) (local.get $out)))
    (call $set_rejection_tracker (i32.load (local.get $out)))
    (i32.store (local.get $name) (i32.const 0x6e727574)) ;; "turn"
    (call $check (call $get_prop (local.get $module) (local.get $name) (i32.const 4) (local.get $out)))
    (global.get $mailbox) (i32.load (local.get $out)) (memory.size))

  ;; Calls turn(reply), then runs promise jobs and turn() alternately until it returns some
  ;; text and leaves no job. Returns where that text is, its size and the memory's size.
  (func (export "run") (param $box i32) (param $turn i32) (param $size i32) (result i32 i32 i32)
    (local $io i32) (local $count i32)
    (global.set $mailbox (local.get $box))
    (local.set $io (call $alloc (i32.const 8)))
    (i32.store (local.get $io) (call $reply (local.get $size)))
    (local.set $count (i32.const 1))
    (loop $again
      (call $check (call $call (local.get $turn) (local.get $turn) (local.get $io) (local.get $count)
                              (i32.add (local.get $io) (i32.const 4))))
      (call $check (call $get_string (i32.load offset=4 (local.get $io))))
      (if (i32.or (i32.eqz (call $text_size)) (call $has_jobs (local.get $turn)))
        (then
          (call $free_value (i32.load offset=4 (local.get $io)))
          (local.set $count (i32.const 0))
          (loop $jobs (br_if $jobs (call $run_jobs)))
          (br $again))))
    (call $text) (call $text_size) (memory.size)))
