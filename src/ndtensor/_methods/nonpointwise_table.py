"""The Tensor methods for reductions, sorting, slicing, indexing, linear algebra and sampling."""

from ndtensor._core.autocast import lowered
from ndtensor._core.dispatch.in_place import in_place
from ndtensor._methods import algebra, indexing, reductions, sampling, slicing, sorting, statistics
from ndtensor._methods.adapters import accepts_axis, by_name, contiguous_result
from ndtensor._ops.linalg import contractions, determinant, products, solvers
from ndtensor._ops.shape import rearranging


class NonPointwiseMethods:
    # Reductions and running totals
    all = contiguous_result(reductions.all)
    any = contiguous_result(reductions.any)
    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    mean = contiguous_result(reductions.mean)
    min = reductions.min
    prod = contiguous_result(reductions.prod)
    std = contiguous_result(reductions.std)
    sum = reductions.sum
    var = contiguous_result(reductions.var)
    amax = contiguous_result(accepts_axis(statistics.amax))
    amin = contiguous_result(accepts_axis(statistics.amin))
    aminmax = accepts_axis(statistics.aminmax)
    bincount = statistics.bincount
    corrcoef = statistics.corrcoef
    count_nonzero = accepts_axis(statistics.count_nonzero)
    cov = statistics.cov
    diff = accepts_axis(statistics.diff)
    histc = statistics.histc
    histogram = statistics.histogram
    logsumexp = contiguous_result(accepts_axis(statistics.logsumexp))
    nanmean = accepts_axis(statistics.nanmean)
    nansum = contiguous_result(accepts_axis(statistics.nansum))
    cumprod = contiguous_result(statistics.cumprod)
    cumprod_ = in_place(statistics.cumprod)
    cumsum = contiguous_result(statistics.cumsum)
    cumsum_ = in_place(statistics.cumsum)

    # Sorting and selection
    argsort = sorting.argsort
    cummax = accepts_axis(sorting.cummax)
    cummin = accepts_axis(sorting.cummin)
    kthvalue = accepts_axis(sorting.kthvalue)
    logcumsumexp = accepts_axis(sorting.logcumsumexp)
    median = sorting.median
    mode = accepts_axis(sorting.mode)
    msort = sorting.msort
    nanmedian = sorting.nanmedian
    nanquantile = accepts_axis(sorting.nanquantile)
    quantile = accepts_axis(sorting.quantile)
    sort = sorting.sort
    topk = accepts_axis(sorting.topk)
    unique = sorting.unique
    unique_consecutive = sorting.unique_consecutive

    # Slices and rearranged copies
    chunk = accepts_axis(slicing.chunk)
    diag = slicing.diag
    diag_embed = slicing.diag_embed
    diagflat = slicing.diagflat
    diagonal_scatter = slicing.diagonal_scatter
    dsplit = slicing.dsplit
    fill_diagonal_ = slicing.fill_diagonal_
    flip = slicing.flip
    fliplr = slicing.fliplr
    flipud = slicing.flipud
    hsplit = slicing.hsplit
    narrow = slicing.narrow
    repeat = slicing.repeat
    repeat_interleave = accepts_axis(slicing.repeat_interleave)
    roll = contiguous_result(slicing.roll)
    rot90 = slicing.rot90
    select = slicing.select
    select_scatter = slicing.select_scatter
    slice_scatter = slicing.slice_scatter
    split = slicing.split
    split_with_sizes = slicing.split_with_sizes
    tensor_split = accepts_axis(slicing.tensor_split)
    tile = slicing.tile
    unbind = accepts_axis(slicing.unbind)
    unfold = slicing.unfold
    vsplit = slicing.vsplit
    tril = contiguous_result(slicing.tril)
    tril_ = in_place(slicing.tril)
    triu = contiguous_result(slicing.triu)
    triu_ = in_place(slicing.triu)

    # Index tensors and masks
    argwhere = rearranging.argwhere
    gather = indexing.gather
    index_select = indexing.index_select
    masked_select = indexing.masked_select
    nonzero = indexing.nonzero
    put_ = indexing.put_
    take = indexing.take
    take_along_dim = indexing.take_along_dim
    index_add = indexing.index_add
    index_add_ = indexing.index_add_
    index_copy = indexing.index_copy
    index_copy_ = indexing.index_copy_
    index_fill = indexing.index_fill
    index_fill_ = indexing.index_fill_
    index_put = indexing.index_put
    index_put_ = indexing.index_put_
    index_reduce = indexing.index_reduce
    index_reduce_ = indexing.index_reduce_
    masked_scatter = indexing.masked_scatter
    masked_scatter_ = indexing.masked_scatter_
    scatter = indexing.scatter
    scatter_ = indexing.scatter_
    scatter_add = indexing.scatter_add
    scatter_add_ = indexing.scatter_add_
    scatter_reduce = indexing.scatter_reduce
    scatter_reduce_ = indexing.scatter_reduce_
    masked_fill = contiguous_result(indexing.masked_fill)
    masked_fill_ = indexing.masked_fill_

    # Products and linear algebra
    addbmm = lowered(algebra.addbmm)
    addbmm_ = in_place(algebra.addbmm)
    addmm = lowered(algebra.addmm)
    addmm_ = in_place(algebra.addmm)
    addmv = algebra.addmv
    addmv_ = in_place(algebra.addmv)
    addr = algebra.addr
    addr_ = in_place(algebra.addr)
    baddbmm = lowered(algebra.baddbmm)
    baddbmm_ = in_place(algebra.baddbmm)
    renorm = algebra.renorm
    renorm_ = in_place(algebra.renorm)
    bmm = lowered(algebra.bmm)
    cholesky = algebra.cholesky
    cholesky_inverse = algebra.cholesky_inverse
    cholesky_solve = algebra.cholesky_solve
    cross = algebra.cross
    dist = algebra.dist
    dot = algebra.dot
    logdet = algebra.logdet
    matrix_exp = algebra.matrix_exp
    matrix_power = algebra.matrix_power
    mm = lowered(algebra.mm)
    mv = algebra.mv
    norm = contiguous_result(algebra.norm)
    outer = algebra.outer
    ger = outer
    pinverse = algebra.pinverse
    qr = algebra.qr
    svd = algebra.svd
    trace = algebra.trace
    vdot = algebra.vdot
    inner = by_name(contractions.inner)
    kron = by_name(contractions.kron)
    matmul = lowered(by_name(products.matmul))
    det = determinant.det
    inverse = solvers.inv
    slogdet = solvers.slogdet

    # Random numbers
    bernoulli = sampling.bernoulli
    bernoulli_ = sampling.bernoulli_
    cauchy_ = sampling.cauchy_
    exponential_ = sampling.exponential_
    geometric_ = sampling.geometric_
    log_normal_ = sampling.log_normal_
    multinomial = sampling.multinomial
    normal_ = sampling.normal_
    random_ = sampling.random_
    uniform_ = sampling.uniform_
