# Time an R package, with its defaults, on the files in the working directory:
#   Rscript peers.R PACKAGE JOB [OPTION ...]
# Prints the best time and a comparison metric. A calibration job writes estimates.csv instead of a metric.
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
option <- arguments[3]
suppressMessages(library(package, character.only = TRUE))
x <- as.matrix(read.csv("x.csv", row.names = 1, check.names = FALSE))
if (file.exists("q.csv")) q <- as.matrix(read.csv("q.csv", row.names = 1))
if (file.exists("bank.csv")) bank <- read.csv("bank.csv")

seconds <- 0
time_job <- function(job) {
  times <- c()
  while (length(times) < 30 && sum(times[-1]) < 2 && sum(times) < 6) {
    capture.output(time <- system.time(result <- suppressMessages(suppressWarnings(job())), gcFirst = FALSE))
    times <- c(times, time[["elapsed"]])
  }
  seconds <<- seconds + min(times)
  result
}
format_2_decimals <- function(value) sprintf("%.2f", as.numeric(value))
format_4_decimals <- function(value) sprintf("%.4f", as.numeric(value))

# Return mirt's parameter table with the a and b of each row of `items` fixed.
fix_mirt_parameters <- function(items) {
  values <- mirt(x, 1, pars = "values")
  for (row in seq_len(nrow(items))) {
    is_fixed <- values$item == items$item[row] & values$name %in% c("a1", "d")
    values$value[is_fixed] <- items$a[row] * c(1, -items$b[row])
    values$est[is_fixed] <- FALSE
  }
  values
}
fix_tam_parameters <- function(items) list(xsi.fixed = cbind(seq_len(nrow(items)), items$a * items$b),
                                           B.fixed = cbind(seq_len(nrow(items)), 2, 1, items$a))

write_estimates <- function(fit) {
  if (package == "TAM") {
    parameters <- list(fit$B[, 2, 1], -fit$xsi$xsi, fit$beta[1], fit$variance[1])
  } else {
    coefficients <- coef(fit, simplify = TRUE)
    parameters <- list(coefficients$items[, "a1"], coefficients$items[, "d"], coefficients$means[[1]], coefficients$cov[1])
  }
  table <- data.frame(a = parameters[[1]], b = -parameters[[2]] / parameters[[1]], c = 0, mean = parameters[[3]], sd = sqrt(parameters[[4]]))
  write.csv(table, "estimates.csv", row.names = FALSE)
  ""
}

simulate_classification <- function(method) {
  class(x) <- c("brm", "matrix")
  selection_options <- list(select = "UW-FI", at = "bounds", n.select = 1, it.range = NULL, delta = 0.1)
  settings <- as.numeric(c(arguments[-(1:3)], 0.1, 0.05, 5))  # delta, alpha and the minimum test length
  simulation <- time_job(function() catIrt(
    as.matrix(bank[, c("a", "b", "c")]), "brm", resp = x, progress = FALSE,
    catStart = c(selection_options, list(n.start = 1, init.theta = 0, score = "fixed", range = c(-1, 1), step.size = 3,
                              leave.after.MLE = FALSE)),
    catMiddle = c(selection_options, list(score = "MLE", range = c(-6, 6), expos = "none")),
    catTerm = list(term = "class", score = "MLE", n.min = settings[3], n.max = 40, c.term = list(
      method = method, bounds = 0.1, categ = c(0, 1), delta = settings[1], alpha = settings[2],
      beta = settings[2], conf.lev = 0.95))
  ))
  write.csv(data.frame(items = simulation$cat_length, passed = simulation$cat_categ), "tests.csv", row.names = FALSE)
  seconds <<- seconds * as.numeric(option) / nrow(x)  # Time is linear in the candidate count.
  sprintf("%.1f items", mean(simulation$cat_length))
}

metric <- switch(arguments[2],
  calibrate = write_estimates(time_job(function() {
    if (package == "mirt") mirt(x, 1, if (option == "rasch") "Rasch" else "2PL", verbose = FALSE)
    else (if (option == "rasch") tam.mml else tam.mml.2pl)(x, verbose = FALSE)
  })),
  polytomous = format_2_decimals(logLik(time_job(function() {
    if (package == "mirt") mirt(x, 1, option, verbose = FALSE) else tam.mml.2pl(x, irtmodel = "GPCM", verbose = FALSE)
  }))),
  groups = {
    group <- factor(read.csv("people.csv")$group)
    format_2_decimals(logLik(time_job(function() {
      multipleGroup(x, 1, group, invariance = c(colnames(x), "free_means", "free_var"), verbose = FALSE)
    })))
  },
  weights = {
    weight <- read.csv("people.csv")$weight
    format_2_decimals(logLik(time_job(function() {
      mirt(x, 1, survey.weights = weight / mean(weight), verbose = FALSE)
    })))
  },
  dimensions = {
    dimensions <- read.csv("dimensions.csv")
    loadings <- sapply(unique(dimensions$dimension), function(name) as.integer(dimensions$dimension == name))
    model <- mirt.model(loadings, COV = diag(ncol(loadings)) == 0)
    format_2_decimals(logLik(time_job(function() mirt(x[, dimensions$item], model, verbose = FALSE))))
  },
  testlets = {
    testlets <- read.csv("testlets.csv")
    group <- as.integer(factor(testlets$testlet))
    model <- sprintf(
      "G = 1-%d\nCONSTRAIN = %s\nCOV = %s", length(group),
      paste(sprintf("(%d, a1, a%d)", seq_along(group), group + 1), collapse = ", "),
      paste(sprintf("S%d*S%d", unique(group), unique(group)), collapse = ", ")
    )
    format_2_decimals(logLik(time_job(function() bfactor(x[, testlets$item], group, model, verbose = FALSE))))
  },
  anchors = if (package == "TAM") {
    anchors <- c(list(x, est.variance = TRUE, beta.fixed = FALSE, verbose = FALSE), fix_tam_parameters(read.csv("old.csv")))
    write_estimates(time_job(function() do.call(tam.mml.2pl, anchors)))
  } else {
    values <- fix_mirt_parameters(read.csv("old.csv"))
    values$est[values$item == "GROUP"] <- TRUE
    write_estimates(time_job(function() mirt(x, 1, pars = values, verbose = FALSE)))
  },
  score = if (package == "TAM") {
    model <- list(resp = x, B = array(cbind(0, bank$a), c(nrow(bank), 2, 1)), AXsi = cbind(0, -bank$a * bank$b))
    format_4_decimals(median(abs(time_job(function() tam.mml.wle2(model, WLE = option == "wle", progress = FALSE))$theta)))
  } else {
    fit <- mirt(x, 1, pars = fix_mirt_parameters(bank), TOL = NaN, verbose = FALSE)
    format_4_decimals(median(abs(time_job(function() fscores(fit, full.scores.SE = TRUE))[, 1])))
  },
  "assess-bank" = {
    fit <- mirt(x, 1, verbose = FALSE)
    q3 <- time_job(function() {
      itemstats(x); itemfit(fit); empirical_rxx(fscores(fit, full.scores.SE = TRUE))
      residuals(fit, type = "Q3", verbose = FALSE)
    })
    format_4_decimals(max(q3[upper.tri(q3)]))
  },
  diagnose = format_2_decimals(logLik(time_job(function() {
    monotone <- length(arguments) > 3
    if (package == "GDINA") GDINA(x, q, toupper(option), mono.constraint = monotone, verbose = 0)
    else if (option == "dina") din(x, q, progress = FALSE)
    else gdina(x, q, rule = if (option == "gdina") "GDINA" else "ACDM", linkfct = if (option == "llm") "logit" else "identity", progress = FALSE)
  }))),
  "higher-order" = format_2_decimals(logLik(time_job(function() {
    GDINA(x, q, "DINA", att.dist = "higher.order", higher.order = list(model = option, nquad = 61), verbose = 0)
  }))),
  "diagnose-groups" = {
    group <- as.integer(factor(read.csv("groups.csv")$group))
    format_2_decimals(logLik(time_job(function() GDINA(x, q, toupper(option), group = group, verbose = 0))))
  },
  sequential = format_2_decimals(logLik(time_job(function() GDINA(x, q, sequential = TRUE, verbose = 0)))),
  dif = {  # The first column holds the groups. The time excludes the invariant model.
    groups <- x[, 1]
    x <- apply(x[, -1], 2, as.numeric)
    fit <- multipleGroup(x, 1, groups, invariance = c(colnames(x), "free_means", "free_var"), verbose = FALSE)
    format_2_decimals(sum(time_job(function() DIF(fit, c("a1", "d"), scheme = "drop", verbose = FALSE))$X2))
  },
  errors = {
    time_job(function() coef(GDINA(x, q, verbose = 0), withSE = TRUE, SE.type = 3))
    ""
  },
  "assess-diagnosis" = {
    fit <- GDINA(x, q, verbose = 0)
    format_2_decimals(time_job(function() {
      itemfit(fit); Qval(fit, method = "PVAF", eps = 0.95); modelcomp(fit); CA(fit)
      modelfit(fit)$M2
    }))
  },
  draw = {
    time_job(function() GDINA(x, q, verbose = 0))
    time_job(function() GDINA(x, q, att.str = list(c(3, 2), c(2, 1)), verbose = 0))
    ""
  },
  sprt = simulate_classification("SPRT"),
  glr = simulate_classification("GLR")
)
cat(sprintf("\n%.4f %s\n", seconds, metric))
