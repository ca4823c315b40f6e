"""The part of the table of Tensor methods in which a result depends on several elements, or on none."""

from ndtensor._methods import algebra, ordering, reductions, sampling, scattering, slicing, summaries
from ndtensor._methods.formulas import by_name, or_axis, packed
from ndtensor._ops import contractions, products, rearranging, solving
from ndtensor._ops.mutation import in_place


class StructureMethods:
    # Reductions and running totals
    all = packed(reductions.all)
    any = packed(reductions.any)
    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    mean = packed(reductions.mean)
    min = reductions.min
    prod = packed(reductions.prod)
    std = packed(reductions.std)
    sum = reductions.sum
    var = packed(reductions.var)
    amax = packed(or_axis(summaries.amax))
    amin = packed(or_axis(summaries.amin))
    aminmax = or_axis(summaries.aminmax)
    bincount = summaries.bincount
    corrcoef = summaries.corrcoef
    count_nonzero = or_axis(summaries.count_nonzero)
    cov = summaries.cov
    diff = or_axis(summaries.diff)
    histc = summaries.histc
    histogram = summaries.histogram
    logsumexp = packed(or_axis(summaries.logsumexp))
    nanmean = or_axis(summaries.nanmean)
    nansum = packed(or_axis(summaries.nansum))
    cumprod = packed(summaries.cumprod)
    cumprod_ = in_place(summaries.cumprod)
    cumsum = packed(summaries.cumsum)
    cumsum_ = in_place(summaries.cumsum)

    # Order
    argsort = ordering.argsort
    cummax = or_axis(ordering.cummax)
    cummin = or_axis(ordering.cummin)
    kthvalue = or_axis(ordering.kthvalue)
    logcumsumexp = or_axis(ordering.logcumsumexp)
    median = ordering.median
    mode = or_axis(ordering.mode)
    msort = ordering.msort
    nanmedian = ordering.nanmedian
    nanquantile = or_axis(ordering.nanquantile)
    quantile = or_axis(ordering.quantile)
    sort = ordering.sort
    topk = or_axis(ordering.topk)
    unique = ordering.unique
    unique_consecutive = ordering.unique_consecutive

    # Parts and rearranged copies
    chunk = or_axis(slicing.chunk)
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
    repeat_interleave = or_axis(slicing.repeat_interleave)
    roll = packed(slicing.roll)
    rot90 = slicing.rot90
    select = slicing.select
    select_scatter = slicing.select_scatter
    slice_scatter = slicing.slice_scatter
    split = slicing.split
    split_with_sizes = slicing.split_with_sizes
    tensor_split = or_axis(slicing.tensor_split)
    tile = slicing.tile
    unbind = or_axis(slicing.unbind)
    unfold = slicing.unfold
    vsplit = slicing.vsplit
    tril = packed(slicing.tril)
    tril_ = in_place(slicing.tril)
    triu = packed(slicing.triu)
    triu_ = in_place(slicing.triu)

    # Index tensors and masks
    argwhere = rearranging.argwhere
    gather = scattering.gather
    index_select = scattering.index_select
    masked_select = scattering.masked_select
    nonzero = scattering.nonzero
    put_ = scattering.put_
    take = scattering.take
    take_along_dim = scattering.take_along_dim
    index_add = scattering.index_add
    index_add_ = scattering.index_add_
    index_copy = scattering.index_copy
    index_copy_ = scattering.index_copy_
    index_fill = scattering.index_fill
    index_fill_ = scattering.index_fill_
    index_put = scattering.index_put
    index_put_ = scattering.index_put_
    index_reduce = scattering.index_reduce
    index_reduce_ = scattering.index_reduce_
    masked_scatter = scattering.masked_scatter
    masked_scatter_ = scattering.masked_scatter_
    scatter = scattering.scatter
    scatter_ = scattering.scatter_
    scatter_add = scattering.scatter_add
    scatter_add_ = scattering.scatter_add_
    scatter_reduce = scattering.scatter_reduce
    scatter_reduce_ = scattering.scatter_reduce_
    masked_fill = packed(scattering.masked_fill)
    masked_fill_ = scattering.masked_fill_

    # Products and linear algebra
    addbmm = algebra.addbmm
    addbmm_ = in_place(algebra.addbmm)
    addmm = algebra.addmm
    addmm_ = in_place(algebra.addmm)
    addmv = algebra.addmv
    addmv_ = in_place(algebra.addmv)
    addr = algebra.addr
    addr_ = in_place(algebra.addr)
    baddbmm = algebra.baddbmm
    baddbmm_ = in_place(algebra.baddbmm)
    renorm = algebra.renorm
    renorm_ = in_place(algebra.renorm)
    bmm = algebra.bmm
    cholesky = algebra.cholesky
    cholesky_inverse = algebra.cholesky_inverse
    cholesky_solve = algebra.cholesky_solve
    cross = algebra.cross
    dist = algebra.dist
    dot = algebra.dot
    logdet = algebra.logdet
    matrix_exp = algebra.matrix_exp
    matrix_power = algebra.matrix_power
    mm = algebra.mm
    mv = algebra.mv
    norm = packed(algebra.norm)
    outer = algebra.outer
    ger = outer
    pinverse = algebra.pinverse
    qr = algebra.qr
    svd = algebra.svd
    trace = algebra.trace
    vdot = algebra.vdot
    inner = by_name(contractions.inner)
    kron = by_name(contractions.kron)
    matmul = by_name(products.matmul)
    det = solving.det
    inverse = solving.inv
    slogdet = solving.slogdet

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
