# Times R's loo on its own in-memory arrays. Reads a task per line; answers in JSON.
suppressMessages(library(loo))

tasks <- list(
  loo = function(x) loo(x, r_eff = 1)$estimates["elpd_loo", "Estimate"],
  waic = function(x) waic(x)$estimates["elpd_waic", "Estimate"],
  cpo = function(x) loo(x, r_eff = 1, is_method = "sis")$estimates["elpd_loo", "Estimate"],
  kfold = function(x) elpd(x)$estimates["elpd", "Estimate"],
  approximate = function(x) {
    zeros <- numeric(nrow(x))
    loo_approximate_posterior(x, zeros, zeros)$estimates["elpd_loo", "Estimate"]
  }
)

cat("ready\n")
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  words <- strsplit(line, " ")[[1]]
  task <- tasks[[words[1]]]
  if (is.null(task)) {
    cat("null\n")
    next
  }
  shape <- as.integer(strsplit(words[3], ",")[[1]])
  values <- readBin(paste(words[-(1:3)], collapse = " "), "double", prod(shape))
  draws <- matrix(values, ncol = shape[3], byrow = TRUE)
  times <- c()
  while (length(times) < 7 && sum(times) < 0.5) {
    start <- Sys.time()
    answer <- suppressWarnings(task(draws))
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  cat(sprintf("[%.17g, %.17g]\n", min(times), answer))
}
