# PG_CONFIG names the server to build for. Without it, or given only a major version, demo, test,
# bench, soak and upstream set up servers of their own in a cache. They never install into yours.
#
# One test on one major version: scripts/cluster-test 17 NAME

PG_CONFIG ?=
DESTDIR ?=
ARGS ?=

for_install = "$(or $(PG_CONFIG),pg_config)"
for_trial = "$(or $(PG_CONFIG),18)"
bench = scripts/with-server --release $(for_trial) cargo run --release --package bench --

.PHONY: all install package demo bench test soak upstream clean
.NOTPARALLEL:

all:
	@scripts/build $(for_install)

install:
	@scripts/install $(for_install) "$(DESTDIR)"

package:
	@scripts/package $(for_install)

demo:
	@$(bench) demo

bench:
	@$(bench) run $(ARGS)

test:
	@scripts/test "$(PG_CONFIG)"

soak:
	@scripts/soak $(for_trial) $(ARGS)

upstream:
	@scripts/upstream $(for_trial) $(ARGS)

clean:
	cargo clean
