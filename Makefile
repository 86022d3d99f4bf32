SHELL := bash
PIPE ?= res_dcgan_roi
CONFIG ?= quick
BIN := .venv/bin

# Values reach the shell as quoted variables, so spaces, quotes and $ in a path stay text.
override DATA := $(value DATA)
override OUT := $(value OUT)
export DATA OUT PIPE CONFIG DEVICES

.PHONY: train-pipeline compare reproduce test lint docs install bench gpu-check docker-cpu docker-cuda

# make train-pipeline PIPE=res_dcgan_roi [DATA=PATH] [CONFIG=NAME] [OUT=DIR] [DEVICES=N]
#     [ARGS='--folds 5']
train-pipeline: install
	@DATA=$${DATA/#\~\//$$HOME/}; \
	if [ -n "$$DATA" ]; then source=(--data "$$DATA"); else source=(--demo); fi; \
	name=$$(basename -- "$${DATA:-demo}")-$$PIPE; \
	[ "$$CONFIG" = quick ] || name=$$name-$$(basename -- "$$CONFIG" .yaml); \
	exec $(BIN)/cervai pipeline "$$PIPE" "$${source[@]}" --config "$$CONFIG" \
		--out "$${OUT:-runs/$$name}" --store runs/stages $${DEVICES:+--devices "$$DEVICES"} $(ARGS)

# make compare RUNS='runs/a runs/b' [OUT=DIR]
compare: install
	@$(BIN)/cervai compare $(RUNS) --out "$${OUT:-runs/comparison}" $(ARGS)

# make reproduce DATA=FOLDER_OF_DATASETS [CONFIG=paper] [OUT=DIR] [ARGS='--only unet gan --jobs 2']
reproduce: install
	@exec $(BIN)/python -m reproduce $${DATA:+--data "$$DATA"} --config "$$CONFIG" \
		--out "$${OUT:-runs/reproduce}" $(ARGS)

test: install
	$(BIN)/pytest -n 2 $(ARGS)

# make bench [DATA=CELLS_WITH_MASKS] [ARGS='--only predict --float32 --against CHECKOUT']
bench: install
	@$(BIN)/python -m benchmarks $${DATA:+--data "$${DATA/#\~\//$$HOME/}"} $(ARGS)

gpu-check: install
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("There is no GPU.")'
	$(BIN)/pytest tests/gpu
	@$(MAKE) --no-print-directory bench ARGS='--only stages --rounds 5'

docker-cpu docker-cuda: docker-%:
	docker build --file docker/Dockerfile --build-arg FLAVOUR=$* --tag cervai:$* .

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

# make install [PYTHON=python3.12] [TORCH_INDEX=cpu]. Every other target takes these too.
install:
	@bash tools/install.sh "$${PYTHON/#\~\//$$HOME/}" "$$TORCH_INDEX"
