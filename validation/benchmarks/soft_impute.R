# Usage: Rscript soft_impute.R FOLDER LAMBDA RANK_MAX THRESHOLD
# Reads FOLDER/entries.csv, writes the completed matrix to FOLDER/fitted.bin, and prints the seconds of the fit.
suppressMessages(library(softImpute))
args <- commandArgs(trailingOnly = TRUE)
entries <- read.csv(file.path(args[1], "entries.csv"))
x <- Incomplete(entries$row + 1, entries$column + 1, entries$value)
set.seed(0)
seconds <- system.time(
  fit <- softImpute(x, lambda = as.numeric(args[2]), rank.max = as.integer(args[3]), type = "als",
                    thresh = as.numeric(args[4]), maxit = 5000)
)[["elapsed"]]
writeBin(as.vector(fit$v %*% (fit$d * t(fit$u))), file.path(args[1], "fitted.bin"))
cat(seconds)
